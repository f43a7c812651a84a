//! The choice of an endpoint for one attempt.

use std::cell::LazyCell;
use std::ptr;

use super::endpoint_stats::{EndpointStats, PickGuard, PickKind, Rank};
use crate::policy::{Balancer, CircuitBreaker};
use crate::rt::atomic::AtomicUsize;
use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::{self, Instant};

/// A connected endpoint.
pub(crate) trait Candidate {
    fn stats(&self) -> &EndpointStats;

    /// Whether the endpoint may have a stream free.
    fn has_capacity(&self) -> bool;
}

/// What one attempt asks of a pick.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PickInfo {
    pub(crate) balancer: Balancer,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) checks_health: bool,
    /// The bits of the endpoints that the call has tried.
    pub(crate) tried: u64,
}

/// All that picks share, besides the endpoints' own stats.
#[derive(Default)]
pub(crate) struct Picker {
    /// The next position in a round robin. Relaxed: it orders nothing.
    turn: AtomicUsize,
}

impl Picker {
    /// Picks among the candidates that `accepts` and their health allow. It passes over open
    /// breakers unless all are open, and over tried endpoints unless no other has room. `now` is
    /// called only while some endpoint is failing.
    #[inline]
    pub(crate) fn pick<'a, C: Candidate>(
        &self,
        all: &'a [C],
        pick_info: &PickInfo,
        accepts: impl Fn(&C) -> bool,
        now: impl Fn() -> Instant,
    ) -> Option<(&'a C, PickGuard)> {
        let none_serves = LazyCell::new(|| !all.iter().any(|it| it.stats().is_serving()));
        let is_healthy =
            |stats: &EndpointStats| stats.is_serving() || stats.is_fallback() && *none_serves;
        let is_usable =
            |it: &C| (!pick_info.checks_health || is_healthy(it.stats())) && accepts(it);
        let (picked, kind) = match all {
            [only] if pick_info.breaker.is_none() && !only.stats().load.is_suspect() => {
                (is_usable(only) && only.has_capacity()).then_some((only, PickKind::OnlyChoice))?
            }
            _ => self.pick_past_breakers(all, pick_info, is_usable, now)?,
        };
        let limit = pick_info.breaker.map(|breaker| breaker.failures);
        Some((picked, PickGuard::new(picked.stats(), kind, limit)))
    }

    #[inline(never)]
    fn pick_past_breakers<'a, C: Candidate>(
        &self,
        all: &'a [C],
        pick_info: &PickInfo,
        is_usable: impl Fn(&C) -> bool,
        now: impl Fn() -> Instant,
    ) -> Option<(&'a C, PickKind)> {
        if let Some(CircuitBreaker { cool_down, .. }) = pick_info.breaker {
            let is_open = |it: &C| it.stats().breaker.is_open();
            let is_allowed = |it: &C| {
                is_usable(it) && (!is_open(it) || it.stats().breaker.is_due(cool_down, now()))
            };
            while let Some((picked, kind)) =
                self.prefer_untried(all, pick_info, is_allowed, is_open, &now)
            {
                if !is_open(picked) {
                    return Some((picked, kind));
                }
                if picked.stats().breaker.take_trial(cool_down, now()) {
                    return Some((picked, PickKind::BreakerTrial));
                }
            }
            if all.iter().any(is_allowed) {
                return None;
            }
        }
        self.prefer_untried(all, pick_info, is_usable, |_| false, now)
    }

    fn prefer_untried<'a, C: Candidate>(
        &self,
        all: &'a [C],
        pick_info: &PickInfo,
        is_allowed: impl Fn(&C) -> bool,
        is_on_trial: impl Fn(&C) -> bool,
        now: impl Fn() -> Instant,
    ) -> Option<(&'a C, PickKind)> {
        let avoiding = |bits: u64| {
            let fits = |it: &C| it.has_capacity() && it.stats().bit & bits == 0 && is_allowed(it);
            let chosen = match pick_info.balancer {
                Balancer::LeastLoaded => return least_loaded(all, fits, &is_on_trial, &now),
                Balancer::RoundRobin => {
                    let turns =
                        all.iter().map(|_| &all[self.turn.fetch_add(1, Relaxed) % all.len()]);
                    // Other threads may take every turn that fits.
                    turns.chain(all).find(|it| fits(it))
                }
                Balancer::PickFirst => all.iter().find(|it| fits(it)),
            };
            chosen.map(|it| (it, PickKind::Balanced))
        };
        avoiding(pick_info.tried).or_else(|| (pick_info.tried != 0).then(|| avoiding(0))?)
    }
}

/// Power of two choices, by [`Rank`] and then by open calls.
fn least_loaded<C: Candidate>(
    all: &[C],
    fits: impl Fn(&C) -> bool,
    is_on_trial: impl Fn(&C) -> bool,
    now: impl Fn() -> Instant,
) -> Option<(&C, PickKind)> {
    let first = draw(all, &fits)?;
    let Some(second) = draw(all, |it| !ptr::eq(it, first) && fits(it)) else {
        return Some((first, PickKind::Balanced));
    };
    if let Some(trial) = [first, second].into_iter().find(|it| is_on_trial(it)) {
        return Some((trial, PickKind::Balanced));
    }
    let mut pair = [first, second].map(|it| (it, it.stats().rank(&now), it.stats().load.calls()));
    pair.sort_by_key(|(_, rank, calls)| (*rank, *calls));
    let [(better, rank, calls), (worse, worse_rank, worse_calls)] = pair;
    if worse_rank == Rank::Sound && calls == worse_calls {
        return Some((better, PickKind::Balanced));
    }
    if worse.stats().load.lose_or_probe() {
        return Some((worse, PickKind::Probe));
    }
    // If neither of the two is sound, a third may be.
    if rank != Rank::Sound
        && let Some(third) = draw(all, |it| it.stats().rank(&now) < rank && fits(it))
    {
        if better.stats().load.lose_or_probe() {
            return Some((better, PickKind::Probe));
        }
        third.stats().outranked_another(now);
        return Some((third, PickKind::Balanced));
    }
    if rank < worse_rank {
        better.stats().outranked_another(now);
    }
    if rank == Rank::Sound {
        better.stats().load.won();
    }
    Some((better, PickKind::Balanced))
}

/// A random one of those that fit. A scan alone would favour whichever follows a run that do not.
fn draw<C>(all: &[C], fits: impl Fn(&C) -> bool) -> Option<&C> {
    const GUESSES: usize = 8;
    let mut at = 0;
    for _ in 0..GUESSES.min(all.len()) {
        at = rt::random_below(all.len());
        if fits(&all[at]) {
            return Some(&all[at]);
        }
    }
    all[at..].iter().chain(&all[..at]).find(|it| fits(it))
}
