//! What a call's driver owns for as long as it lives, and lends to the futures that it runs.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use http::HeaderMap;
use http::request::Parts;
use retune_core::completion::Ending;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::{Code, Status};

use super::Exchange;
use crate::interceptor::Outcome;
use crate::interceptor::hooks::Hooks;
use crate::interceptor::next::Link;
use crate::methods::Traits;
use crate::policy::deadline::Deadline;
use crate::policy::engine::Ticket;
use crate::rt::lock;
use crate::telemetry::Probe;
use crate::wire::status;

pub(crate) struct Scope {
    pub(super) exchange: Arc<Exchange>,
    pub(super) link: Link,
    pub(crate) traits: Traits,
    pub(crate) deadline: Deadline,
    pub(crate) probe: Option<Box<Probe>>,
    /// Set by the first hook, so that a call with none never locks for them.
    hooks: OnceLock<Box<Mutex<Hooks>>>,
    /// The failure that the latest backoff followed.
    retried: Mutex<Option<Status>>,
    // Relaxed, both: only the driver uses them. They are atomic so that the scope is `Sync`.
    has_headers: AtomicBool,
    concluded: AtomicBool,
    pub(crate) ticket: Ticket,
    /// Declared last, so that stop returns only once the call has left the gate.
    _running: TaskTrackerToken,
}

impl Scope {
    #[inline]
    pub(super) fn new(
        ticket: Ticket,
        exchange: Arc<Exchange>,
        traits: Traits,
        deadline: Deadline,
        request: &Parts,
    ) -> Self {
        let probe = Probe::start(&ticket, traits, request);
        let hooks = probe.as_ref().map_or_else(OnceLock::new, |probe| {
            Box::new(Mutex::new(probe.message_counters())).into()
        });
        Self {
            exchange,
            link: Link::default(),
            traits,
            deadline,
            probe,
            hooks,
            retried: Mutex::new(None),
            has_headers: AtomicBool::new(false),
            concluded: AtomicBool::new(false),
            _running: ticket.lane().pipelines.token(),
            ticket,
        }
    }

    #[inline]
    pub(crate) fn exchange(&self) -> Arc<Exchange> {
        Arc::clone(&self.exchange)
    }

    pub(super) fn add_hooks(&self, inner: Hooks) {
        lock(self.hooks.get_or_init(Box::default)).nest(inner);
    }

    /// Takes one kind of hook out, to be run.
    #[inline]
    pub(super) fn take_hooks<T: Default>(
        &self,
        kind: impl FnOnce(&mut Hooks) -> &mut T,
    ) -> Option<T> {
        self.hooks.get().map(|hooks| mem::take(kind(&mut lock(hooks))))
    }

    /// Runs the header callbacks, unless they have run already.
    #[inline]
    pub(super) fn edit_headers(&self, headers: &mut HeaderMap) -> Result<(), Status> {
        self.take_hooks(|hooks| &mut hooks.headers).map_or(Ok(()), |edits| edits.apply(headers))
    }

    /// An attempt failed with `status`, and another will follow.
    pub(crate) fn note_retry(&self, status: &Status) {
        if let Some(probe) = &self.probe {
            probe.attempt_ended(status.code());
        }
        *lock(&self.retried) = Some(status.clone());
    }

    #[inline]
    pub(super) fn note_headers(&self) {
        self.has_headers.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn has_headers(&self) -> bool {
        self.has_headers.load(Ordering::Relaxed)
    }

    /// Whether the call has its final status. Its interceptors may still be unwinding.
    #[inline]
    pub(super) fn is_concluded(&self) -> bool {
        self.concluded.load(Ordering::Relaxed)
    }

    /// The deadline that applies now.
    #[inline]
    pub(super) fn expiry(&self) -> Option<Instant> {
        if self.has_headers() { self.deadline.whole } else { self.deadline.until_headers }
    }

    /// The status of a call that something other than its reply ended.
    pub(super) fn status_of(&self, ending: Ending) -> Status {
        match ending {
            Ending::Deadline => match &*lock(&self.retried) {
                Some(last) => Status::deadline_exceeded(format!(
                    "the deadline passed while retrying after {}",
                    status::summary(last)
                )),
                None => status::deadline_exceeded(),
            },
            // A server's transport cuts a call by dropping it.
            Ending::Cancelled if !self.ticket.lane().cut.is_set() => {
                self.deadline.explain(Status::cancelled("the call was cancelled"))
            }
            _ => status::stopped(),
        }
    }

    /// Gives the caller and telemetry the call's final status. `driver` needs no wake.
    pub(super) fn conclude(&self, verdict: Outcome, driver: &Waker) {
        self.concluded.store(true, Ordering::Relaxed);
        let verdict = match verdict {
            Ok(completed) if self.has_headers() => Ok(completed),
            Ok(mut completed) => {
                self.edit_headers(completed.trailers_mut().as_mut()).and(Ok(completed))
            }
            Err(status) if status.code() == Code::Ok => {
                Err(Status::internal("the call was rejected with the status OK"))
            }
            Err(mut status) => self.edit_headers(status.metadata_mut().as_mut()).and(Err(status)),
        };
        if let Some(probe) = &self.probe {
            probe.call_ended(verdict.as_ref().map_or_else(Status::code, |_| Code::Ok));
        }
        let caller = {
            let mut reply = self.exchange.reply();
            reply.verdict = Some(verdict);
            reply.caller.take()
        };
        if let Some(caller) = caller.filter(|caller| !caller.will_wake(driver)) {
            caller.wake();
        }
    }

    /// Ends both directions of a call that has not ended by itself.
    pub(super) fn cut_carrier(&self) {
        self.exchange.cut_upload();
        let _dropped_unlocked = self.exchange.reply().close();
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // A runtime that shuts down drops the driver unfinished. The caller must still get an end.
        if !self.is_concluded() {
            self.exchange.completion.settle(Ending::Stopped);
            let ending = self.exchange.completion.ending().unwrap_or(Ending::Stopped);
            self.cut_carrier();
            self.conclude(Err(self.status_of(ending)), Waker::noop());
        }
        // A parked driver's waker is the exchange itself.
        self.exchange.driver.take();
    }
}
