//! A bound on the bytes that many streams hold between them, and the choice of which stream to
//! shed when they hold too many. Unread messages have one such budget, and unsent replies another.
//!
//! The list's lock comes before an account's. Nothing calls h2 or a holder under either.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use crate::rt::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::rt::{Mutex, lock};

/// A stream that holds bytes of a budget. It must [close](ByteBudget::close) its account.
pub(super) trait Holder {
    fn account(&self) -> &Account;

    /// Frees the bytes and fails the call. The budget has already closed the account.
    fn shed(&self);
}

// Relaxed, all: these counts guard no data, and the list's lock orders the decisions to shed.
pub(super) struct ByteBudget<H> {
    limit: usize,
    held: AtomicUsize,
    /// Counts the charges that found over a quarter of the limit held. It dates each account's last
    /// progress, and moves faster the faster memory is taken.
    clock: AtomicU64,
    /// The holders that made such a charge, by connection and then by age. All other bytes are
    /// within that quarter, so calls share no lock until then.
    listed: Mutex<BTreeMap<(u64, u64), Arc<H>>>,
}

/// What one stream holds.
pub(super) struct Account {
    connection: u64,
    balance: Mutex<Balance>,
}

#[derive(Default)]
struct Balance {
    bytes: usize,
    /// The budget's clock when bytes last left, or when the account stopped being empty.
    progressed_at: u64,
    /// The second half of the account's key in the list.
    listed_at: Option<u64>,
    is_closed: bool,
}

/// Returned by a charge that found over a quarter of the limit held. Pass it to
/// [`ByteBudget::enforce`].
#[must_use]
pub(super) struct Pressure {
    /// The account's key, if it has yet to be listed.
    unlisted: Option<(u64, u64)>,
}

impl Account {
    /// `connection` is the same number for all the streams of one connection.
    pub(super) fn new(connection: u64) -> Self {
        Self { connection, balance: Mutex::default() }
    }

    /// Whether every byte has been refunded, as opposed to being written off when it was shed.
    pub(super) fn is_repaid(&self) -> bool {
        let balance = lock(&self.balance);
        balance.bytes == 0 && !balance.is_closed
    }
}

impl<H: Holder> ByteBudget<H> {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, held: 0.into(), clock: 0.into(), listed: Mutex::default() }
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Takes bytes that belong to no account and so cannot be shed, if they fit the first quarter.
    pub(super) fn try_reserve(&self, bytes: usize) -> bool {
        let add = |held: usize| Some(held + bytes).filter(|held| *held <= self.limit / 4);
        self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    /// Gives back what [`try_reserve`](Self::try_reserve) took.
    pub(super) fn release(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// A closed account is charged nothing.
    pub(super) fn charge(&self, account: &Account, bytes: usize) -> Option<Pressure> {
        let mut balance = lock(&account.balance);
        if balance.is_closed {
            return None;
        }
        if balance.bytes == 0 {
            balance.progressed_at = self.clock.load(Ordering::Relaxed);
        }
        balance.bytes += bytes;
        if self.held.fetch_add(bytes, Ordering::Relaxed) + bytes <= self.limit / 4 {
            return None;
        }
        let now = self.clock.fetch_add(1, Ordering::Relaxed);
        let is_new = balance.listed_at.is_none();
        let key = (account.connection, *balance.listed_at.get_or_insert(now));
        Some(Pressure { unlisted: is_new.then_some(key) })
    }

    /// Returns whether the account is now empty.
    pub(super) fn refund(&self, account: &Account, bytes: usize) -> bool {
        let mut balance = lock(&account.balance);
        if !balance.is_closed {
            balance.bytes -= bytes;
            balance.progressed_at = self.clock.load(Ordering::Relaxed);
            self.release(bytes);
        }
        balance.bytes == 0
    }

    /// Refunds all that the account holds, and forgets it.
    pub(super) fn close(&self, account: &Account) {
        if let Some(listed_at) = self.settle(account) {
            let _holder = lock(&self.listed).remove(&(account.connection, listed_at));
        }
    }

    /// Sheds holders until the rest fit. The caller must hold no holder's lock.
    pub(super) fn enforce(&self, holder: &Arc<H>, pressure: Pressure) {
        if let Some(key) = pressure.unlisted {
            let mut listed = lock(&self.listed);
            if !lock(&holder.account().balance).is_closed {
                listed.insert(key, Arc::clone(holder));
            }
        }
        while self.held() > self.limit {
            let Some(victim) = self.take_victim() else { return };
            victim.shed();
        }
    }

    /// Checks the excess, chooses and refunds under one lock. Another thread therefore never sheds
    /// for an excess that this victim already covers.
    fn take_victim(&self) -> Option<Arc<H>> {
        let mut listed = lock(&self.listed);
        if self.held() <= self.limit {
            return None;
        }
        let now = self.clock.load(Ordering::Relaxed);
        let weights = listed.iter().map(|(key, holder)| {
            let balance = lock(&holder.account().balance);
            let waited = now.saturating_sub(balance.progressed_at) + 1;
            (*key, balance.bytes as u128 * u128::from(waited))
        });
        let key = heaviest(weights)?;
        let victim = listed.remove(&key)?;
        self.settle(victim.account());
        Some(victim)
    }

    /// Closes the account, and returns its place in the list.
    fn settle(&self, account: &Account) -> Option<u64> {
        let closed = Balance { is_closed: true, ..Balance::default() };
        let mut balance = lock(&account.balance);
        let Balance { bytes, listed_at, .. } = mem::replace(&mut *balance, closed);
        if bytes > 0 {
            self.release(bytes);
        }
        listed_at
    }
}

/// The heaviest stream of the heaviest connection. A stream weighs its bytes times how long they
/// have not moved, so one that is being read weighs little. A stream that alone holds any bytes
/// harms no other, and is spared.
fn heaviest(weights: impl Iterator<Item = ((u64, u64), u128)>) -> Option<(u64, u64)> {
    let streams: Vec<_> = weights.filter(|(_, weight)| *weight > 0).collect();
    if streams.len() < 2 {
        return None;
    }
    let connections = streams.chunk_by(|(one, _), (other, _)| one.0 == other.0);
    let connection =
        connections.max_by_key(|it| it.iter().map(|(_, weight)| weight).sum::<u128>())?;
    connection.iter().max_by_key(|(_, weight)| weight).map(|(key, _)| *key)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Stream {
        account: Account,
        on_shed: Box<dyn Fn() + Send + Sync>,
    }

    impl Holder for Stream {
        fn account(&self) -> &Account {
            &self.account
        }

        fn shed(&self) {
            (self.on_shed)();
        }
    }

    fn hold(budget: &ByteBudget<Stream>, bytes: usize, on_shed: impl Fn() + Send + Sync + 'static) {
        let stream = Arc::new(Stream { account: Account::new(0), on_shed: Box::new(on_shed) });
        let pressure = budget.charge(&stream.account, bytes);
        budget.enforce(&stream, pressure.unwrap());
    }

    #[test]
    fn a_charge_that_comes_while_a_victim_is_being_shed_sheds_no_more() {
        let budget = Arc::new(ByteBudget::new(100));
        let meanwhile = Arc::clone(&budget);
        let spared = || panic!("the first victim covered the excess");
        hold(&budget, 90, move || hold(&meanwhile, 10, spared));
        hold(&budget, 20, spared);
        assert_eq!(budget.held(), 30);
    }
}
