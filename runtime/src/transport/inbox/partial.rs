//! The bytes of a message that a server's stub has taken and cannot yet decode. They have left their
//! inbox, but they stay in the stub's buffer for as long as the client withholds the rest.

use std::sync::Arc;

use super::Inbox;
use crate::transport::byte_budget::{Account, ByteBudget, Holder};
use crate::wire::Framing;

/// A start of a message that is shorter than this is not counted, since its call costs more anyway.
const UNCOUNTED: usize = 16 << 10;

/// Follows one request stream's messages.
#[derive(Default)]
pub(super) struct PartialMessage {
    framing: Framing,
    charged: usize,
    holder: Option<Arc<PartialHolder>>,
}

pub(super) struct PartialHolder {
    inbox: Arc<Inbox>,
    account: Account,
}

impl PartialMessage {
    /// Counts `data` as its reader takes it, which may shed this stream or others. The caller must not
    /// hold an inbox's lock.
    #[inline]
    pub(super) fn follow(
        &mut self,
        data: &[u8],
        inbox: &Arc<Inbox>,
        budget: &ByteBudget<PartialHolder>,
    ) {
        self.framing.feed(data);
        let held =
            Some(self.framing.partial_length()).filter(|held| *held >= UNCOUNTED).unwrap_or(0);
        if held == 0 && self.charged == 0 {
            return;
        }
        let holder = self.holder.get_or_insert_with(|| {
            let account = Account::new(inbox.group.connection);
            Arc::new(PartialHolder { inbox: Arc::clone(inbox), account })
        });
        // The refund dates the stream's progress, so one whose message is still arriving weighs little.
        budget.refund(&holder.account, std::mem::replace(&mut self.charged, held));
        if let Some(pressure) = budget.charge(&holder.account, held) {
            budget.enforce(holder, pressure);
        }
    }

    pub(super) fn close(&self, budget: &ByteBudget<PartialHolder>) {
        self.holder.iter().for_each(|holder| budget.close(&holder.account));
    }
}

impl Holder for PartialHolder {
    fn account(&self) -> &Account {
        &self.account
    }

    fn shed(&self) {
        self.inbox.shed();
    }
}
