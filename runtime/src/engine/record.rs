//! The one account of a call. Whatever needs to know how calls went reads this.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tonic::Code;

use crate::rt::{self, Instant};

/// What has happened to one call. Its ticket keeps it, whatever path the call takes.
///
/// Only its permits are always kept up. The rest is filled in if something will read it.
#[derive(Clone, Debug, Default)]
pub struct CallRecord {
    pub(super) permits: PermitState,
    /// When the call was admitted, if it is timed.
    pub(super) started: Option<Instant>,
    /// The final status, once there is one.
    pub code: Option<Code>,
    /// How long the call waited in the queues of its limits.
    pub queued: Duration,
    /// How long it took from its admission to its final status.
    pub elapsed: Duration,
    /// Where each of a client's attempts went. An entry is `None` if its attempt found no
    /// connection, or if a layer's transport carried it.
    pub endpoints: SmallVec<[Option<Arc<str>>; 1]>,
}

/// How a call stands with the limits of its plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum PermitState {
    /// It has no limits, or they have refused it.
    #[default]
    None,
    /// It must wait for its permits.
    Awaited,
    /// It holds a permit of each concurrency limit, until its ticket is dropped.
    Held,
}

/// Reads the record of every call of one engine, as each ends.
pub(crate) type RecordReader = Box<dyn Fn(&CallRecord) + Send + Sync>;

impl CallRecord {
    /// Notes where attempt `number`, from 1, has been sent.
    pub(super) fn note_attempt(&mut self, number: u32, endpoint: Option<Arc<str>>) {
        let count = self.endpoints.len().max(number as usize);
        self.endpoints.resize(count, None);
        self.endpoints[number as usize - 1] = endpoint;
    }

    pub(super) fn end(&mut self, code: Code) {
        self.code = Some(code);
        self.elapsed = self.time_so_far();
        if self.permits == PermitState::Awaited {
            self.queued = self.elapsed;
        }
    }

    pub(super) fn leave_queue(&mut self) {
        (self.permits, self.queued) = (PermitState::Held, self.time_so_far());
    }

    fn time_so_far(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| rt::now() - started)
    }
}
