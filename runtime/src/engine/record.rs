//! The one account of a call. Whatever needs to know how calls went reads this.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tonic::Code;

use super::latency::micros;
use super::limits::Progress;
use super::method_names::MethodId;
use super::rollout::TrialCall;
use super::statistics::CountersSlot;
use crate::rt::{self, Instant};

/// What has happened to one call. Its ticket keeps it, whatever path the call takes.
///
/// Only its permits are always kept up. The rest is filled in if something will read it.
#[derive(Debug, Default)]
pub struct CallRecord {
    pub(super) limits: Progress,
    /// When the call was admitted, if it is timed.
    pub(super) started: Option<Instant>,
    /// The final status, once there is one.
    pub(super) code: Option<Code>,
    /// How a client's attempts ended, if the call's interceptors then had their say.
    pub(super) attempts_code: Option<Code>,
    /// It stops counting after 71 minutes.
    queued_micros: u32,
    /// When it joined the queue that it is in, or else got its last permit, counted from `started`.
    since_micros: u32,
    /// How long it then waited for a thread, if `has_had_thread`. Only `auto` limits keep these up.
    stall_micros: u32,
    has_had_thread: bool,
    first_attempt: Option<AttemptRecord>,
    pub(super) method: MethodId,
    pub(super) rare: Option<Box<Rare>>,
    pub(super) in_trial: Option<TrialCall>,
    /// Its carrier has answered.
    pub(super) has_headers: bool,
    /// The statistics count it as open.
    pub(super) is_counted: bool,
    /// A limit has turned it away, or it was over before it could start.
    pub(super) is_refused: bool,
}

/// What few calls have. It is boxed, since every call moves and drops its record.
#[derive(Debug, Default)]
pub(super) struct Rare {
    later_attempts: Vec<AttemptRecord>,
    /// The path of a method that has no number yet.
    pub(super) new_path: Option<String>,
}

#[derive(Debug)]
pub(super) struct AttemptRecord {
    pub(super) endpoint: Option<Arc<EndpointName>>,
    /// The microseconds from the call's admission to its start, if the call is counted.
    pub(super) began: u32,
    /// It ended before the call did.
    pub(super) has_ended: bool,
}

impl AttemptRecord {
    fn new(began: u32) -> Self {
        Self { endpoint: None, began, has_ended: false }
    }

    fn address(&self) -> Option<&str> {
        self.endpoint.as_deref().map(EndpointName::address)
    }
}

/// Where one connection leads, as the records of its calls say it.
#[allow(unnameable_types, reason = "only the sealed `Carrier` names it")]
pub struct EndpointName {
    address: Box<str>,
    pub(super) counters: CountersSlot,
}

impl EndpointName {
    pub(crate) fn new(address: &str) -> Arc<Self> {
        Arc::new(Self { address: address.into(), counters: CountersSlot::new() })
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }
}

impl fmt::Debug for EndpointName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// What a reader can ask, as the call ends.
impl CallRecord {
    /// The call's final status.
    pub fn code(&self) -> Code {
        self.code.unwrap_or(Code::Unknown)
    }

    /// How long the call waited in the queues of its limits.
    pub fn queued(&self) -> Duration {
        Duration::from_micros(self.queued_micros.into())
    }

    /// The time since the call was admitted.
    pub fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| rt::now() - started)
    }

    /// Where each of a client's attempts went. An entry is `None` if its attempt found no
    /// connection, or if a layer's transport carried it.
    pub fn endpoints(&self) -> Vec<Option<&str>> {
        self.attempts().map(AttemptRecord::address).collect()
    }

    pub(crate) fn endpoint(&self, attempt: u32) -> Option<&str> {
        self.attempts().nth(attempt as usize - 1)?.address()
    }

    #[inline]
    pub(super) fn attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        let later = self.rare.as_ref().map_or(&[][..], |rare| &rare.later_attempts);
        self.first_attempt.iter().chain(later)
    }

    /// Whether an attempt ended OK, whatever the call's interceptors made of that.
    pub(super) fn has_successful_attempt(&self) -> bool {
        self.first_attempt.is_some() && self.attempts_code.or(self.code) == Some(Code::Ok)
    }
}

impl CallRecord {
    /// The entry of attempt `number`, from 1, which begins now if it is new.
    #[inline]
    pub(super) fn attempt_mut(&mut self, number: u32) -> &mut AttemptRecord {
        let Some(later) = (number as usize).checked_sub(2) else {
            return self.first_attempt.get_or_insert(AttemptRecord::new(self.queued_micros));
        };
        let began = if self.is_counted { micros(self.elapsed()) } else { 0 };
        let attempts = &mut self.rare.get_or_insert_default().later_attempts;
        attempts.resize_with(attempts.len().max(later + 1), || AttemptRecord::new(began));
        &mut attempts[later]
    }

    pub(super) fn end(&mut self, code: Code) {
        self.code = Some(code);
        if self.limits.is_queued() {
            self.end_wait(rt::now());
        }
    }

    /// When the call joined the queue that it is in, or else began to run.
    pub(super) fn since(&self) -> Instant {
        self.started.unwrap_or_else(rt::now) + Duration::from_micros(self.since_micros.into())
    }

    pub(super) fn restart_clock(&mut self) {
        let now = rt::now();
        self.since_micros = micros(now - *self.started.get_or_insert(now));
        self.has_had_thread = false;
    }

    pub(super) fn end_stall(&mut self) {
        if !self.has_had_thread {
            (self.stall_micros, self.has_had_thread) = (micros(rt::now() - self.since()), true);
        }
    }

    pub(super) fn stall(&self) -> Option<Duration> {
        self.has_had_thread.then(|| Duration::from_micros(self.stall_micros.into()))
    }

    pub(super) fn end_wait(&mut self, at: Instant) {
        let waited = micros(at - self.since());
        self.queued_micros = self.queued_micros.saturating_add(waited);
        self.since_micros = self.since_micros.saturating_add(waited);
    }
}
