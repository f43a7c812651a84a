//! Each key's counts and caps, and its share of its scope's tokens.

use std::hash::{BuildHasher, RandomState};

use super::Arm;
use super::key_table::{Forget, KeyTable, OTHERS, SLOTS};
use super::queue::Share;
use super::rate::{Buckets, Rate, Spending};
use super::refusal::Refusal;
use super::report::KeyReport;
use crate::policy::{KeyLimits, KeyedLimits};
use crate::rt::{Instant, Mutex, lock};

/// A report shows this many bytes of a key.
const SHOWN_BYTES: usize = 128;
const REPORTED_KEYS: usize = 32;
/// A key's demand counts its calls of about this many seconds.
const DEMAND_SECONDS: f64 = 5.0;
/// The fraction of its scope's bucket that the greediest key leaves for the others.
const RESERVE: f64 = 0.5;

/// What a call holds of its key: the slot, which is not forgotten meanwhile, and two flags.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KeyHold(u16);

impl KeyHold {
    /// A key's first call shares one flow with all others' first, so new keys win a flood nothing.
    const IS_FIRST: u16 = SLOTS as u16;
    const HAS_TOKEN: u16 = Self::IS_FIRST << 1;

    fn slot(self) -> u16 {
        self.0 % Self::IS_FIRST
    }

    pub(super) fn flow(self) -> u16 {
        if self.0 & Self::IS_FIRST == 0 { self.slot() } else { OTHERS }
    }
}

/// A call, as its key's counts need it.
pub(super) struct Entrant<'a> {
    pub(super) key: &'a [u8],
    pub(super) arm: Arm,
    pub(super) settings: &'a [Option<KeyedLimits>; 2],
    pub(super) scope_rate: Option<Rate>,
    pub(super) now: Instant,
}

#[derive(Default)]
pub(super) struct Keys {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    table: KeyTable<Key>,
    /// The most tokens that any flow has lately had, for its weight.
    greediest: Recent,
    /// The last two flows that asked for a token, latest first, and when.
    askers: [Option<(u16, Instant)>; 2],
}

#[derive(Default)]
struct Key {
    shown: Box<[u8]>,
    weight: f64,
    open: u32,
    calls: u64,
    refused: u64,
    demand: Recent,
    /// The scope's tokens that it has had, for its weight.
    tokens: Recent,
    buckets: Buckets,
    spent: [Spending; 2],
}

impl Forget for Key {
    fn has_come_again(&self) -> bool {
        self.calls > 1
    }
}

impl Keys {
    /// Counts the call against its key's caps, and has `take_token` take its scope's token if that
    /// leaves the fraction of the bucket that it is given. The call must then [leave](Self::leave).
    pub(super) fn enter(
        &self,
        call: Entrant<'_>,
        take_token: impl FnOnce(f64) -> bool,
    ) -> Result<KeyHold, Refusal> {
        let Entrant { key: bytes, arm, settings, scope_rate, now } = call;
        let (hash, name) = (self.hasher.hash_one(bytes), str::from_utf8(bytes).ok());
        let named = settings.each_ref().map(|it| it.as_ref()?.keys.get(name?).copied());
        let common = settings.each_ref().map(|it| it.as_ref().map(|it| it.per_key));
        let is_named = named.iter().any(Option::is_some);

        let state = &mut *lock(&self.state);
        // Forgetting a key with an open call or a spent token would create quota.
        let can_forget = |key: &Key| key.open == 0 && !key.buckets.has_debt(&key.spent, now);
        let slot = state.table.find(hash, is_named, can_forget);
        let caps = [0, 1].map(|arm| {
            let own = named[arm].filter(|_| slot != OTHERS);
            own.unwrap_or_default().or(common[arm].unwrap_or_default())
        });
        let key = state.table.get(slot);
        let mut hold = KeyHold(slot);
        if key.calls == 0 && slot != OTHERS {
            key.shown = bytes[..bytes.len().min(SHOWN_BYTES + 1)].into();
            hold.0 |= if is_named { 0 } else { KeyHold::IS_FIRST };
        }
        let weight = common[arm as usize].and(Some(arm)).unwrap_or(arm.other());
        let weight = caps[weight as usize].weight.unwrap_or(1.0);
        key.count_call(arm, caps, now).inspect_err(|_| key.refused += 1)?;
        hold.0 |= if key.buckets.rate(arm).is_some() { KeyHold::HAS_TOKEN } else { 0 };
        state.table.get(hold.flow()).weight = weight;

        if !state.share_token(hold.flow(), scope_rate, now, take_token) {
            let key = state.table.get(slot);
            key.refund(hold, arm);
            key.refused += 1;
            return Err(Refusal::Rate);
        }
        state.table.get(slot).open += 1;
        Ok(hold)
    }

    pub(super) fn share(&self, hold: KeyHold) -> Share {
        Share { flow: hold.flow(), weight: lock(&self.state).table.get(hold.flow()).weight }
    }

    /// Takes one of the key's tokens from `arm`'s bucket, if it has any.
    pub(super) fn charge(&self, hold: KeyHold, arm: Arm, now: Instant) {
        let mut state = lock(&self.state);
        let key = state.table.get(hold.slot());
        key.buckets.try_take(arm, &key.spent, 0.0, || now);
    }

    pub(super) fn leave(&self, hold: KeyHold) {
        lock(&self.state).table.get(hold.slot()).open -= 1;
    }

    /// Leaves for a call that will not run, and gives its token back.
    pub(super) fn withdraw(&self, hold: KeyHold, arm: Arm, is_refused: bool) {
        let mut state = lock(&self.state);
        let key = state.table.get(hold.slot());
        key.refund(hold, arm);
        key.refused += u64::from(is_refused);
        key.open -= 1;
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.state).table.iter().count().saturating_sub(1)
    }

    pub(super) fn busiest(&self, now: Instant) -> Vec<KeyReport> {
        let state = lock(&self.state);
        let keys = state.table.iter().enumerate().filter(|(_, (_, key))| key.calls > 0);
        let busyness = |key: &Key| key.demand.at(now, DEMAND_SECONDS) + f64::from(key.open);
        let mut keys: Vec<_> = keys.map(|(slot, it)| (busyness(&it.1), slot, it)).collect();
        if keys.len() > REPORTED_KEYS {
            keys.select_nth_unstable_by(REPORTED_KEYS, |a, b| b.0.total_cmp(&a.0));
            keys.truncate(REPORTED_KEYS);
        }
        keys.sort_by(|a, b| b.0.total_cmp(&a.0));
        let report = |(_, slot, (hash, key)): (f64, usize, &(u64, Key))| KeyReport {
            key: (slot != usize::from(OTHERS)).then(|| as_text(&key.shown, *hash)),
            open: key.open,
            calls: key.calls,
            refused: key.refused,
        };
        keys.into_iter().map(report).collect()
    }
}

impl State {
    /// The more tokens a flow has lately had, the more it must leave in the bucket. So the bucket
    /// settles at a level where greedy flows get equal shares, and the others get all that they ask.
    fn share_token(
        &mut self,
        flow: u16,
        rate: Option<Rate>,
        now: Instant,
        take_token: impl FnOnce(f64) -> bool,
    ) -> bool {
        let Some(rate) = rate else { return true };
        let seconds = (f64::from(rate.burst) / rate.per_second).max(1.0);
        if self.askers[0].is_some_and(|(latest, _)| latest != flow) {
            self.askers[1] = self.askers[0];
        }
        self.askers[0] = Some((flow, now));
        let is_recent = |(_, at): (u16, Instant)| (now - at).as_secs_f64() < 10.0 * seconds;
        let has_rival = self.askers[1].is_some_and(is_recent);

        let key = self.table.get(flow);
        let (had, most) = (key.tokens.at(now, seconds), self.greediest.at(now, seconds));
        if !take_token(if has_rival && had > 0.0 { RESERVE * had / most.max(had) } else { 0.0 }) {
            return false;
        }
        key.tokens = Recent::new(had + 1.0 / key.weight, now);
        self.greediest = Recent::new(most.max(key.tokens.count), now);
        true
    }
}

impl Key {
    fn count_call(&mut self, arm: Arm, caps: [KeyLimits; 2], now: Instant) -> Result<(), Refusal> {
        self.calls += 1;
        self.demand = Recent::new(self.demand.at(now, DEMAND_SECONDS) + 1.0, now);
        self.buckets.follow(caps.map(|it| Rate::new(it.rate, it.burst)), &self.spent, now);
        let KeyLimits { concurrency, rate, .. } = caps[arm as usize];
        if let Some(cap) = concurrency.filter(|cap| self.open >= *cap) {
            return Err(Refusal::KeyConcurrency(cap));
        }
        let has_token = self.buckets.try_take(arm, &self.spent, 0.0, || now);
        rate.filter(|_| !has_token).map_or(Ok(()), |rate| Err(Refusal::KeyRate(rate)))
    }

    fn refund(&self, hold: KeyHold, arm: Arm) {
        if hold.0 & KeyHold::HAS_TOKEN != 0 {
            self.spent[arm as usize].give_back();
        }
    }
}

/// A count that fades exponentially.
#[derive(Clone, Copy, Default)]
struct Recent {
    count: f64,
    as_of: Option<Instant>,
}

impl Recent {
    fn new(count: f64, now: Instant) -> Self {
        Self { count, as_of: Some(now) }
    }

    fn at(self, now: Instant, seconds: f64) -> f64 {
        let age = self.as_of.map_or(0.0, |then| (now - then).as_secs_f64());
        self.count * (-age / seconds).exp()
    }
}

/// Printable ASCII, whatever the key's bytes. Long keys that start alike are told apart by their hash.
fn as_text(shown: &[u8], hash: u64) -> String {
    match shown.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => format!("{}...{:08x}", start.escape_ascii(), hash as u32),
        _ => shown.escape_ascii().to_string(),
    }
}
