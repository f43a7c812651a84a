//! The default balancer: power of two choices, by [`Rank`] and then by open calls and latency.

use std::cmp::Ordering;

use super::endpoint_stats::{EndpointStats, Rank};
use super::table::Group;
use crate::policy::Choice;
use crate::rt::Instant;

/// Between unequal weights, each endpoint's open calls may be this many off by chance.
const CHANCE_CALLS: f64 = 2.0;

/// One of the two endpoints that a pick compares.
struct Rival<'a> {
    index: usize,
    stats: &'a EndpointStats,
    rank: Rank,
    calls: f64,
    weight: f64,
    /// How many times slower than the other it is, or 1.
    slowdown: f64,
}

pub(super) fn pick<'a>(
    group: &Group,
    stats: impl Fn(usize) -> &'a EndpointStats,
    fits: impl Fn(usize) -> bool,
    is_on_trial: impl Fn(usize) -> bool,
    now: impl Fn() -> Instant,
) -> Option<Choice> {
    let first = group.draw(&fits)?;
    let Some(second) = group.draw(|it| it != first && fits(it)) else {
        return Some(Choice::of(first));
    };
    if let Some(trial) = [first, second].into_iter().find(|it| is_on_trial(*it)) {
        return Some(Choice::of(trial));
    }
    let [first, second] = [(first, second), (second, first)].map(|(index, other)| Rival {
        index,
        stats: stats(index),
        rank: stats(index).rank(&now),
        calls: stats(index).load.calls().into(),
        weight: group.weight(index),
        slowdown: stats(index).recent.latency().slowdown(stats(other).recent.latency()),
    });
    let (better, worse) = match first.rank.cmp(&second.rank).then_with(|| by_load(&first, &second))
    {
        Ordering::Equal if first.rank == Rank::Sound => return Some(Choice::of(first.index)),
        Ordering::Equal | Ordering::Less => (first, second),
        Ordering::Greater => (second, first),
    };
    if worse.stats.load.lose_or_probe(worse.slowdown) {
        return Some(Choice { index: worse.index, is_probe: true });
    }
    // If neither of the two is sound, a third may be.
    if better.rank != Rank::Sound
        && let Some(third) = group.draw(|it| stats(it).rank(&now) < better.rank && fits(it))
    {
        if better.stats.load.lose_or_probe(better.slowdown) {
            return Some(Choice { index: better.index, is_probe: true });
        }
        return Some(Choice::of(third));
    }
    if better.rank == Rank::Sound {
        better.stats.load.won();
    }
    Some(Choice::of(better.index))
}

/// `Less` if `one` should answer sooner than `other`.
fn by_load(one: &Rival<'_>, other: &Rival<'_>) -> Ordering {
    if one.weight == other.weight || one.slowdown != other.slowdown {
        let lighter = one.weight.min(other.weight);
        let cost = |it: &Rival<'_>| (it.calls * (lighter / it.weight) + 1.0) * it.slowdown;
        return cost(one).total_cmp(&cost(other));
    }
    // With few calls open, the lighter endpoint is nearly always the idler, and would get more than
    // its share. So the draw stands unless one has over twice its share of the load.
    let is_overloaded = |it: &Rival<'_>, rest: &Rival<'_>| {
        (it.calls - CHANCE_CALLS) / it.weight > 2.0 * (rest.calls + CHANCE_CALLS) / rest.weight
    };
    is_overloaded(one, other).cmp(&is_overloaded(other, one))
}
