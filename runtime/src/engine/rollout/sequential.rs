//! A test that the candidate has more bad calls, which stays valid however often it is asked.
//!
//! It is a test by betting (Waudby-Smith and Ramdas, "Estimating means of bounded random variables
//! by betting"). Each call gives a *score*, whose mean is the candidate's rate of bad calls less the
//! stable one's and less the tolerance. The test bets part of its *wealth* on each score. If the
//! candidate is no worse, the game is at best fair, so by Ville's inequality the wealth ever reaches
//! `1 / alpha` with a chance of at most `alpha`.
//!
//! The only randomness that this rests on is the draw of each call's arm. So the rates may change
//! with time in any way, as they do in an outage.

use std::mem;

use super::verdict::{BadCalls, Figures};

/// A small regression is found soonest by small bets, and a large one by large bets. So the wealth
/// is split between these sizes, which are in units of the candidate's share.
const BETS: [f64; 6] = [0.06, 0.18, 0.54, 1.6, 4.9, 14.6];

/// No call can lose more than this part of the wealth.
const MAX_LOSS: f64 = 0.9;

/// A round is settled at a bad call of the candidate's, or else once it has this many calls.
const ROUND: u64 = 64;

/// How many of the stable policy's calls the estimate of the background remembers.
const MEMORY: f64 = 100.0;

#[derive(Clone, Default)]
pub(super) struct SequentialTest {
    wealth: [f64; BETS.len()],
    rounds: f64,
    /// The stable policy's recent rate of bad calls. Scores count from this, which keeps their mean
    /// and lowers their variance.
    background: f64,
    /// The calls of the open round, which were all drawn with `share`.
    unsettled: Figures,
    share: f64,
    total: Figures,
}

impl SequentialTest {
    /// Takes in calls, each of which had the chance `share` of getting the candidate.
    pub(super) fn add(&mut self, calls: Figures, share: f64, tolerance: f64) {
        if calls.calls() == 0 {
            return;
        }
        if share != self.share && self.unsettled.calls() > 0 {
            self.settle(tolerance);
        }
        self.share = share;
        self.unsettled.add(calls);
        self.total.add(calls);
        if calls.candidate.bad > 0 || self.unsettled.calls() >= ROUND {
            self.settle(tolerance);
        }
    }

    /// Whether the candidate is worse. If it is not, this is ever true with a chance below `alpha`.
    pub(super) fn rejects(&self, alpha: f64) -> bool {
        self.wealth.iter().sum::<f64>() * alpha >= 1.0
    }

    pub(super) fn total(&self) -> Figures {
        self.total
    }

    fn settle(&mut self, tolerance: f64) {
        let Figures { stable, candidate } = mem::take(&mut self.unsettled);
        let Self { share, background, .. } = *self;
        let scored = |calls: BadCalls, weight: f64| {
            let score = |is_bad: f64| (is_bad - background) * weight - tolerance;
            [(calls.bad, score(1.0)), (calls.calls - calls.bad, score(0.0))]
        };
        let scores = [scored(candidate, 1.0 / share), scored(stable, -1.0 / (1.0 - share))];
        let scores = scores.as_flattened();
        let worst = scores.iter().fold(0.0, |worst: f64, (_, score)| worst.max(-score));

        // The wealth of 1 comes in over all the rounds, so that a candidate which goes bad late
        // need not first win back what was lost while it was well.
        self.rounds += 1.0;
        let stake = 1.0 / (self.rounds * (self.rounds + 1.0) * BETS.len() as f64);
        for (wealth, size) in self.wealth.iter_mut().zip(BETS) {
            let bet = (size * share).min(MAX_LOSS / worst);
            let occurred = scores.iter().filter(|(calls, _)| *calls > 0);
            let growth: f64 = occurred.map(|(calls, it)| *calls as f64 * (bet * it).ln_1p()).sum();
            *wealth = (*wealth + stake) * growth.exp();
        }

        let remembered = MEMORY.min((self.total.stable.calls - stable.calls + 1) as f64);
        self.background =
            (background * remembered + stable.bad as f64) / (remembered + stable.calls as f64);
    }
}
