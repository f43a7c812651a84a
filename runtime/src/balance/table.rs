//! What one generation's routing makes of the target's endpoints. It is worked out when either
//! changes, so that no pick visits them all.

use std::sync::Arc;

use super::ring::GOLDEN;
use crate::policy::{Endpoint, Routing};
use crate::rt;

const SAMPLE_SIZE: usize = 10;

/// Every index is a position in the target.
pub(super) struct Table {
    pub(super) routing_id: u64,
    /// With their overrides.
    pub(super) endpoints: Vec<Arc<Endpoint>>,
    pub(super) all: Group,
    pub(super) preferred: Group,
    /// The preferred endpoints that are not drained, connected or not.
    pub(super) wanted: Vec<usize>,
}

impl Table {
    pub(super) fn new<'a>(
        routing: &Routing,
        listed: impl Iterator<Item = &'a Arc<Endpoint>>,
        is_connected: impl Fn(usize) -> bool,
    ) -> Self {
        let endpoints: Vec<_> = listed.map(|it| routing.apply(it)).collect();
        let are_all_drained = endpoints.iter().all(|it| it.weight == 0.0);
        let weight = |index: usize| if are_all_drained { 1.0 } else { endpoints[index].weight };
        let undrained = || (0..endpoints.len()).filter(|index| weight(*index) > 0.0);
        let wanted: Vec<_> = undrained().filter(|it| routing.prefers(&endpoints[*it])).collect();
        let group = |mut members: Vec<usize>| {
            members.retain(|index| is_connected(*index));
            Group::new(members, weight)
        };
        let (all, preferred) = (group(undrained().collect()), group(wanted.clone()));
        Self { routing_id: routing.id, endpoints, all, preferred, wanted }
    }
}

/// Connected endpoints that calls are shared among.
pub(super) struct Group {
    /// In the target's order.
    pub(super) members: Vec<usize>,
    /// By position in the target, up to the last member. Any but a member's is 0.
    weights: Vec<f64>,
    pub(super) heaviest: f64,
    /// The running total of the members' weights. It is empty if they are all the same.
    totals: Vec<f64>,
}

impl Group {
    fn new(members: Vec<usize>, weight: impl Fn(usize) -> f64) -> Self {
        let mut weights = vec![0.0; members.last().map_or(0, |last| last + 1)];
        let (mut totals, mut total) = (Vec::new(), 0.0);
        members.iter().for_each(|index| weights[*index] = weight(*index));
        let heaviest = weights.iter().copied().fold(0.0, f64::max);
        if members.iter().any(|index| weights[*index] != heaviest) {
            for index in &members {
                total += weights[*index];
                totals.push(total);
            }
        }
        Self { members, weights, heaviest, totals }
    }

    #[inline]
    pub(super) fn weight(&self, index: usize) -> f64 {
        self.weights.get(index).copied().unwrap_or(0.0)
    }

    pub(super) fn has(&self, index: usize) -> bool {
        self.weight(index) > 0.0
    }

    /// The position in `members` that lies `share` of the way through their weights.
    fn at_share(&self, share: f64) -> usize {
        let (total, earlier) = self.totals.split_last().expect("the weights differ");
        earlier.partition_point(|running| *running <= share * total)
    }

    /// The member whose turn this is. Unequal weights are interleaved, and not served in runs.
    pub(super) fn at_turn(&self, turn: usize) -> usize {
        self.members[if self.totals.is_empty() {
            turn % self.members.len()
        } else {
            self.at_share((turn as u64).wrapping_mul(GOLDEN) as f64 / u64::MAX as f64)
        }]
    }

    /// A member that fits, drawn by weight. A scan alone would favour whichever follows a run that
    /// do not.
    pub(super) fn draw(&self, fits: impl Fn(usize) -> bool) -> Option<usize> {
        const GUESSES: usize = 8;
        let (count, is_even) = (self.members.len(), self.totals.is_empty());
        let mut at = 0;
        for _ in 0..if is_even { GUESSES.min(count) } else { GUESSES } {
            at = if is_even { rt::random_below(count) } else { self.at_share(rt::random()) };
            if fits(self.members[at]) {
                return Some(self.members[at]);
            }
        }
        if is_even {
            return rotated(&self.members, at).find(|index| fits(*index));
        }
        self.draw_among_light(fits)
    }

    /// For when most of the weight does not fit. It draws among a sample of the members that do.
    #[cold]
    fn draw_among_light(&self, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let all = rotated(&self.members, rt::random_below(self.members.len()));
        let mut total = 0.0;
        all.filter(|index| fits(*index)).take(SAMPLE_SIZE).fold(None, |drawn, index| {
            total += self.weight(index);
            drawn.filter(|_| rt::random() * total >= self.weight(index)).or(Some(index))
        })
    }
}

/// Enough of `indices` to judge them all by: each of a few, or else a run from a random place.
pub(super) fn sample(indices: &[usize]) -> impl ExactSizeIterator<Item = usize> {
    let count = indices.len();
    let start = if count > SAMPLE_SIZE { rt::random_below(count) } else { 0 };
    (start..start + count.min(SAMPLE_SIZE)).map(move |at| indices[at % count])
}

fn rotated(indices: &[usize], start: usize) -> impl Iterator<Item = usize> {
    indices[start..].iter().chain(&indices[..start]).copied()
}
