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
    listed: Mutex<Listed<H>>,
}

/// A listed holder's connection, and the clock when it was listed.
type Key = (u64, u64);

struct Listed<H> {
    /// The holders that made a charge while over a quarter of the limit was held. All other bytes
    /// are within that quarter, so calls share no lock until then.
    holders: BTreeMap<Key, Arc<H>>,
    /// The next holders to shed, with the first at the end.
    ranked: Vec<Candidate>,
}

/// A holder as it was when the list was last ranked.
struct Candidate {
    key: Key,
    progressed_at: u64,
    weight: u128,
}

/// One ranking chooses up to this part of the holders, which spreads its cost over many sheds.
const RANKED_PART: usize = 64;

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
    unlisted: Option<Key>,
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
        let listed = Mutex::new(Listed { holders: BTreeMap::new(), ranked: Vec::new() });
        Self { limit, held: 0.into(), clock: 0.into(), listed }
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

    /// Bytes are leaving, though their memory is not free yet.
    pub(super) fn note_progress(&self, account: &Account) {
        lock(&account.balance).progressed_at = self.clock.load(Ordering::Relaxed);
    }

    /// Refunds all that the account holds, and forgets it.
    pub(super) fn close(&self, account: &Account) {
        if let Some(listed_at) = self.settle(account) {
            let _holder = lock(&self.listed).holders.remove(&(account.connection, listed_at));
        }
    }

    /// Sheds holders until the rest fit. The caller must hold no holder's lock.
    pub(super) fn enforce(&self, holder: &Arc<H>, pressure: Pressure) {
        if let Some(key) = pressure.unlisted {
            let mut listed = lock(&self.listed);
            if !lock(&holder.account().balance).is_closed {
                listed.holders.insert(key, Arc::clone(holder));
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
        let Listed { holders, ranked } = &mut *lock(&self.listed);
        while self.held() > self.limit {
            if ranked.is_empty() {
                *ranked = rank(self.weigh(holders));
            }
            let Candidate { key, progressed_at, .. } = ranked.pop()?;
            let is_stalled =
                |holder: &Arc<H>| lock(&holder.account().balance).progressed_at == progressed_at;
            if holders.get(&key).is_some_and(is_stalled) {
                return holders.remove(&key).inspect(|victim| _ = self.settle(victim.account()));
            }
        }
        None
    }

    /// A holder weighs its bytes times how long they have not moved, so one that is being read
    /// weighs little. Empty holders are left out.
    fn weigh(&self, holders: &BTreeMap<Key, Arc<H>>) -> Vec<Candidate> {
        let now = self.clock.load(Ordering::Relaxed);
        let candidates = holders.iter().map(|(&key, holder)| {
            let Balance { bytes, progressed_at, .. } = *lock(&holder.account().balance);
            let waited = now.saturating_sub(progressed_at) + 1;
            Candidate { key, progressed_at, weight: bytes as u128 * u128::from(waited) }
        });
        candidates.filter(|candidate| candidate.weight > 0).collect()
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

/// The next streams to shed, with the first at the end. Each is the heaviest stream of the
/// connection that is heaviest by then. A stream that alone holds any bytes is spared.
fn rank(mut streams: Vec<Candidate>) -> Vec<Candidate> {
    if streams.len() < 2 {
        return Vec::new();
    }
    for connection in streams.chunk_by_mut(|one, other| one.key.0 == other.key.0) {
        connection.sort_by_key(|stream| stream.weight);
        // A stream's turn comes when its connection weighs only it and the lighter streams.
        let mut total = 0;
        for stream in connection {
            total += stream.weight;
            stream.weight = total;
        }
    }
    streams.sort_by_key(|stream| stream.weight);
    streams.split_off(streams.len() - streams.len().div_ceil(RANKED_PART))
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
