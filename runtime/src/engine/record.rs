//! The one account of a call. Whatever needs to know how calls went reads this.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tonic::Code;

use super::limits::QueuePosition;
use crate::rt::{self, Instant};

/// What has happened to one call. Its ticket keeps it, whatever path the call takes.
///
/// Only its permits are always kept up. The rest is filled in if something will read it.
#[derive(Debug, Default)]
pub struct CallRecord {
    pub(super) permits: PermitState,
    /// When the call was admitted, if it is timed.
    pub(super) started: Option<Instant>,
    /// The final status, once there is one.
    pub(super) code: Option<Code>,
    /// How a client's attempts ended, if the call's interceptors then had their say.
    pub(super) attempts_code: Option<Code>,
    /// It stops counting after 71 minutes.
    queued_micros: u32,
    endpoints: SmallVec<[Option<Arc<str>>; 1]>,
}

/// How a call stands with the limits of its plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum PermitState {
    /// It has no limits, or they have refused it.
    #[default]
    None,
    /// It has joined a queue, and its driver has yet to wait there.
    Queued(QueuePosition),
    /// Its driver waits, and gives back what it has taken if it is dropped.
    Awaited,
    /// It holds a permit of each concurrency limit, until its ticket is dropped.
    Held,
}

/// Reads the record of every call of one engine, as each ends.
pub(crate) type RecordReader = Box<dyn Fn(&CallRecord) + Send + Sync>;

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
    pub fn endpoints(&self) -> &[Option<Arc<str>>] {
        &self.endpoints
    }

    /// Whether an attempt ended OK, whatever the call's interceptors made of that.
    pub(super) fn has_successful_attempt(&self) -> bool {
        !self.endpoints.is_empty() && self.attempts_code.or(self.code) == Some(Code::Ok)
    }
}

impl CallRecord {
    #[inline]
    pub(super) fn new(started: Option<Instant>) -> Self {
        Self { started, ..Self::default() }
    }

    /// Notes where attempt `number`, from 1, has been sent.
    pub(super) fn note_attempt(&mut self, number: u32, endpoint: Option<Arc<str>>) {
        let count = self.endpoints.len().max(number as usize);
        self.endpoints.resize(count, None);
        self.endpoints[number as usize - 1] = endpoint;
    }

    pub(super) fn end(&mut self, code: Code) {
        self.code = Some(code);
        if matches!(self.permits, PermitState::Queued(_) | PermitState::Awaited) {
            self.leave_queue(self.permits);
        }
    }

    pub(super) fn leave_queue(&mut self, permits: PermitState) {
        self.permits = permits;
        self.queued_micros = self.elapsed().as_micros().try_into().unwrap_or(u32::MAX);
    }
}
