//! What it takes to send again a request that a server refused, and how often that may happen.

use std::sync::Arc;

use bytes::Bytes;
use tonic::Status;

use crate::engine::{Charge, PER_CALL, ReplayBudget};
use crate::wire::Frames;

/// One attempt is refused at most this often, so a fleet that refuses everything cannot hold it.
pub(super) const MAX_REFUSALS: u32 = 32;

/// About what it costs to keep a frame, besides its bytes. Small frames share their buffers.
const FRAME_COST: usize = 64;

/// All that has been sent of a request, until its response's headers.
#[derive(Default)]
pub(super) struct Log {
    pub(super) frames: Frames,
    bytes: usize,
    charge: Option<Charge>,
}

impl Log {
    /// Keeps a frame. Returns `false` if a cap forbids that, after which the log is of no use.
    ///
    /// The first frame is the whole of a unary request. It counts against no shared cap, so that
    /// no other call can cost this one its resend. `budget` is `None` if retry has paid already.
    #[inline]
    pub(super) fn keep(&mut self, frame: &Bytes, budget: Option<&Arc<ReplayBudget>>) -> bool {
        let budget = budget.filter(|_| self.bytes > 0);
        self.bytes += frame.len().max(1);
        self.frames.push(frame.clone());
        self.bytes <= PER_CALL && budget.is_none_or(|budget| self.pay(frame, budget))
    }

    fn pay(&mut self, frame: &Bytes, budget: &Arc<ReplayBudget>) -> bool {
        self.charge.get_or_insert_with(|| budget.open_upload()).hold(frame.len() + FRAME_COST)
    }
}

/// The refusals that one attempt has met.
pub(super) struct Refusals {
    pub(super) count: u32,
    /// The ids of the connections that refused the attempt and stayed open.
    pub(super) connections: Vec<u64>,
    pub(super) last: Status,
}
