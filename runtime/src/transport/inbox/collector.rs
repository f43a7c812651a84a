//! What the inboxes of one connection share, and its task's part in filling them.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Context;

use super::window::{Tuner, Window};
use super::{Inbox, UnreadBudget};
use crate::rt::{Mutex, Sleep, lock, sleep};
use crate::transport::Http2;
use crate::transport::frame_observer::{FRAME_COST, PeerInfo};

/// A connection is quiet if it reads less than this in a period: 16 small frames, or 64 KiB of data.
const QUIET: usize = 16 * FRAME_COST;

/// What the inboxes of one connection share.
pub(crate) struct InboxGroup {
    pub(super) budget: Arc<UnreadBudget>,
    /// The connection's number in the budget.
    pub(super) connection: u64,
    pub(super) window: Window,
    /// The inboxes for which h2 has something. Data comes only while the connection's task polls
    /// h2, so nothing needs to wake that task for them.
    ready: Mutex<Vec<Weak<Inbox>>>,
}

impl InboxGroup {
    pub(super) fn mark_ready(&self, inbox: &Arc<Inbox>) {
        lock(&self.ready).push(Arc::downgrade(inbox));
    }
}

/// Moves received data from h2 into the inboxes, and sizes the windows. The connection's task owns it.
pub(crate) struct Collector {
    group: Arc<InboxGroup>,
    peer_info: Arc<PeerInfo>,
    tuner: Tuner,
    /// Is swapped with the group's list, so that neither is allocated again.
    spare: Vec<Weak<Inbox>>,
    /// While the window is over its share: when this period ends, and what had been read before it.
    period: Option<(Pin<Box<Sleep>>, usize)>,
}

impl Collector {
    /// Make it as the first SETTINGS are sent, since it times their acknowledgement.
    pub(in crate::transport) fn new(
        http2: &Http2,
        budget: &Arc<UnreadBudget>,
        peer_info: Arc<PeerInfo>,
    ) -> Self {
        let connection = budget.add_connection();
        let (tuner, window) = Tuner::new(http2, budget.bytes.limit(), budget.connections());
        let group =
            InboxGroup { budget: Arc::clone(budget), connection, window, ready: Mutex::default() };
        Self { group: Arc::new(group), peer_info, tuner, spare: Vec::new(), period: None }
    }

    pub(crate) fn inboxes(&self) -> &Arc<InboxGroup> {
        &self.group
    }

    /// A number that no other connection of this server or channel has.
    pub(crate) fn connection_number(&self) -> u64 {
        self.group.connection
    }

    /// The size of each stream's window.
    pub(crate) fn window(&self) -> u32 {
        self.group.window.size()
    }

    /// Call it after each poll of h2. `resize` announces a new window, and says whether it could.
    #[inline]
    pub(crate) fn collect(&mut self, cx: &mut Context<'_>, resize: impl FnOnce(u32) -> bool) {
        mem::swap(&mut self.spare, &mut lock(&self.group.ready));
        if !self.spare.is_empty() {
            self.spare.drain(..).filter_map(|it| it.upgrade()).for_each(|it| it.collect(None));
        }
        if self.tuner.is_over_share(self.group.budget.connections()) {
            self.shrink_if_quiet(cx);
        }
        let InboxGroup { budget, window, .. } = &*self.group;
        if self.tuner.tune(window, self.peer_info.acknowledgements(), budget.held(), resize) {
            // h2 sends its SETTINGS at its next poll.
            cx.waker().wake_by_ref();
        }
    }

    /// A window cannot be taken back once the peer is using it. So a quiet connection gives up what
    /// it has beyond its share, in case many such connections all send at once.
    fn shrink_if_quiet(&mut self, cx: &mut Context<'_>) {
        let InboxGroup { budget, window, .. } = &*self.group;
        let read = self.peer_info.read();
        loop {
            let start = || (Box::pin(sleep(window.quiet_period())), read);
            let (end, read_before) = self.period.get_or_insert_with(start);
            if end.as_mut().poll(cx).is_pending() {
                return;
            }
            let is_quiet = read.wrapping_sub(*read_before) < QUIET;
            self.period = None;
            if is_quiet {
                return self.tuner.return_to_share(budget.connections());
            }
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.group.budget.remove_connection();
    }
}
