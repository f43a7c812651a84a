//! What the inboxes of one connection share, and its task's part in filling them.

use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::task::Context;

use super::window::{Tuner, Window};
use super::{Inbox, UnreadBudget};
use crate::rt::lock;
use crate::transport::Http2;
use crate::transport::frame_observer::PeerInfo;

pub(crate) struct Intake {
    pub(super) budget: Arc<UnreadBudget>,
    pub(super) window: Window,
    /// The inboxes for which h2 has something. Data comes only while the connection's task polls
    /// h2, so nothing needs to wake that task for them.
    stirred: Mutex<Vec<Weak<Inbox>>>,
}

impl Intake {
    pub(super) fn stir(&self, inbox: &Arc<Inbox>) {
        lock(&self.stirred).push(Arc::downgrade(inbox));
    }
}

pub(crate) struct Collector {
    intake: Arc<Intake>,
    peer_info: Arc<PeerInfo>,
    tuner: Tuner,
    /// Changes places with the intake's list, so that neither is allocated again.
    spare: Vec<Weak<Inbox>>,
}

impl Collector {
    /// Make it as the first SETTINGS are sent, since it times their acknowledgement.
    pub(in crate::transport) fn new(
        http2: &Http2,
        budget: &Arc<UnreadBudget>,
        peer_info: Arc<PeerInfo>,
    ) -> Self {
        let (tuner, window) = Tuner::new(http2, budget.limit());
        let intake = Intake { budget: Arc::clone(budget), window, stirred: Mutex::default() };
        Self { intake: Arc::new(intake), peer_info, tuner, spare: Vec::new() }
    }

    pub(crate) fn intake(&self) -> &Arc<Intake> {
        &self.intake
    }

    /// The size of each stream's window.
    pub(crate) fn window(&self) -> u32 {
        self.intake.window.size()
    }

    /// Follows each poll of h2. `resize` announces a new window, and says whether it could.
    #[inline]
    pub(crate) fn collect(&mut self, cx: &Context<'_>, resize: impl FnOnce(u32) -> bool) {
        let Intake { budget, window, stirred } = &*self.intake;
        mem::swap(&mut self.spare, &mut lock(stirred));
        if !self.spare.is_empty() {
            self.spare.drain(..).filter_map(|it| it.upgrade()).for_each(|it| it.collect(None));
        }
        if self.tuner.tune(window, self.peer_info.acknowledgements(), budget.held(), resize) {
            // h2 sends its SETTINGS at its next poll.
            cx.waker().wake_by_ref();
        }
    }
}
