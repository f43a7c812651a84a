//! What a user describes: a policy, the calls, what may happen to them, and what must hold.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use retune::{AnyPolicy, Methods, Policy, ServerPolicy};
use tonic::{Code, IntoRequest, Request};

use super::history::History;
use super::layer::{self, Build};
use super::script::{Script, StreamingCall};

/// The method of the calls that [`Scenario::calls`] makes.
const PATH: &str = "/retune.Model/Call";

/// The method of the calls that [`Scenario::streams`] makes.
const STREAM_PATH: &str = "/retune.Model/Stream";

/// A policy, and what must hold under every schedule.
///
/// By default there are two calls. Each may carry a deadline, be cancelled, and be answered with OK
/// or UNAVAILABLE, and stop may begin at any point. The reader of a response stream may stall. Turn
/// off what does not matter to you, since each multiplies the schedules.
#[must_use]
pub struct Scenario<P> {
    pub(super) build: Build<P>,
    pub(super) policy: P,
    pub(super) methods: Option<Methods>,
    pub(super) calls: Vec<(String, Request<Script>)>,
    /// Calls that are alike start in one order only, since any other is the same but for names.
    pub(super) calls_are_alike: bool,
    pub(super) reply: Bytes,
    pub(super) events: Events,
    pub(super) timers: Vec<Duration>,
    pub(super) updates: Vec<Update<P>>,
    pub(super) always: Vec<Invariant>,
    pub(super) finally: Vec<Invariant>,
}

/// What may happen to a call, besides a reply.
#[derive(Debug)]
pub(super) struct Events {
    pub(super) failures: Vec<Code>,
    pub(super) cancellation: bool,
    pub(super) stalls: bool,
    pub(super) deadline: Option<Duration>,
    pub(super) grace: Option<Duration>,
}

pub(super) struct Update<P> {
    pub(super) edit: Box<dyn FnMut(&mut P)>,
    pub(super) is_rollout: bool,
}

pub(super) struct Invariant {
    pub(super) claim: String,
    pub(super) holds: Box<dyn Fn(&History) -> bool>,
}

impl Scenario<Policy> {
    /// Calls through a client, whose policy is the empty one after `edit`.
    pub fn client(edit: impl FnOnce(&mut Policy)) -> Self {
        Self::new(layer::client, edit)
    }
}

impl Scenario<ServerPolicy> {
    /// Calls to a server, whose policy is the empty one after `edit`.
    pub fn server(edit: impl FnOnce(&mut ServerPolicy)) -> Self {
        Self::new(layer::server, edit)
    }
}

impl<P: AnyPolicy> Scenario<P> {
    fn new(build: Build<P>, edit: impl FnOnce(&mut P)) -> Self {
        let mut policy = P::default();
        edit(&mut policy);
        let events = Events {
            failures: vec![Code::Unavailable],
            cancellation: true,
            stalls: true,
            deadline: Some(Duration::from_secs(10)),
            // Longer, so that a call can reach its deadline during the grace.
            grace: Some(Duration::from_secs(30)),
        };
        let scenario = Self {
            build,
            policy,
            methods: None,
            calls: Vec::new(),
            calls_are_alike: true,
            reply: Bytes::new(),
            events,
            timers: Vec::new(),
            updates: Vec::new(),
            always: Vec::new(),
            finally: Vec::new(),
        };
        scenario.calls(2)
    }

    /// Requires `holds` after every step. `claim` says what that means, for the report.
    pub fn always(mut self, claim: &str, holds: impl Fn(&History) -> bool + 'static) -> Self {
        self.always.push(Invariant { claim: claim.to_owned(), holds: Box::new(holds) });
        self
    }

    /// Requires `holds` once every call has ended and its interceptors have unwound.
    pub fn finally(mut self, claim: &str, holds: impl Fn(&History) -> bool + 'static) -> Self {
        self.finally.push(Invariant { claim: claim.to_owned(), holds: Box::new(holds) });
        self
    }

    /// Publishes `edit` at some point, after any updates that were added before it.
    pub fn update(mut self, edit: impl FnMut(&mut P) + 'static) -> Self {
        self.updates.push(Update { edit: Box::new(edit), is_rollout: false });
        self
    }

    /// Rolls `edit` out at some point, after any updates that were added before it. Each call may
    /// then get either policy, and the candidate may be promoted or rolled back at any point.
    pub fn rollout(mut self, edit: impl FnMut(&mut P) + 'static) -> Self {
        self.updates.push(Update { edit: Box::new(edit), is_rollout: true });
        self
    }

    /// Makes `count` calls to `/retune.Model/Call`, with no metadata and an empty message.
    pub fn calls(self, count: usize) -> Self {
        self.alike(count, PATH, &Script::unary(Bytes::new()))
    }

    /// Makes `count` streaming calls to `/retune.Model/Stream`, with no metadata, in place of any
    /// other calls.
    pub fn streams(self, count: usize, call: StreamingCall) -> Self {
        self.alike(count, STREAM_PATH, &call.0)
    }

    fn alike(mut self, count: usize, path: &str, script: &Script) -> Self {
        self.calls = (0..count).map(|_| (path.to_owned(), Request::new(script.clone()))).collect();
        self.calls_are_alike = true;
        self
    }

    /// Adds a call of your own, with one encoded message. The first replaces those of
    /// [`calls`](Self::calls) or [`streams`](Self::streams). They start in every order.
    pub fn call(self, path: &str, request: Request<impl Into<Bytes>>) -> Self {
        self.add(path, request.map(Script::unary))
    }

    /// Adds a streaming call of your own, as [`call`](Self::call) adds a unary one. Wrap it in a
    /// `Request` to give it metadata.
    pub fn stream(self, path: &str, call: impl IntoRequest<StreamingCall>) -> Self {
        self.add(path, call.into_request().map(|call| call.0))
    }

    fn add(mut self, path: &str, request: Request<Script>) -> Self {
        if std::mem::take(&mut self.calls_are_alike) {
            self.calls.clear();
        }
        self.calls.push((path.to_owned(), request));
        self
    }

    /// Declares the methods. By default each has the shape of its calls, and a unary one is
    /// idempotent.
    pub fn methods(mut self, methods: Methods) -> Self {
        self.methods = Some(methods);
        self
    }

    /// The encoded message with which the service answers a call that has one reply. The default
    /// is an empty one.
    pub fn reply(mut self, message: impl Into<Bytes>) -> Self {
        self.reply = message.into();
        self
    }

    /// The codes with which the service may fail an attempt. The default is UNAVAILABLE alone.
    pub fn failures(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.events.failures = codes.into_iter().collect();
        self
    }

    /// Whether a caller may drop its call. The default is that it may.
    pub fn cancellation(mut self, may_cancel: bool) -> Self {
        self.events.cancellation = may_cancel;
        self
    }

    /// Whether the caller of a response stream may stop reading it for a while, once. The default
    /// is that it may.
    pub fn stalls(mut self, may_stall: bool) -> Self {
        self.events.stalls = may_stall;
        self
    }

    /// Adds a timer that fires `after` the schedule began. The clock moves only to timers, so a
    /// rate limit or a quota that refills with time needs one.
    pub fn timer(mut self, after: Duration) -> Self {
        self.timers.push(after);
        self
    }

    /// The timeout that a call may carry, or `None` for no such calls. The default is 10 s.
    pub fn deadline(mut self, timeout: Option<Duration>) -> Self {
        self.events.deadline = timeout;
        self
    }

    /// The grace with which stop may begin, or `None` for no stop. The default is 30 s.
    pub fn stop(mut self, grace: Option<Duration>) -> Self {
        self.events.grace = grace;
        self
    }
}

impl<P: AnyPolicy> fmt::Debug for Scenario<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario")
            .field("policy", &self.policy)
            .field("calls", &self.calls.len())
            .field("updates", &self.updates.len())
            .field("events", &self.events)
            .finish_non_exhaustive()
    }
}
