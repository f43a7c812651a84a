//! One call's budget for retry or hedging: attempts, delays, deadline and tokens.
//!
//! Every time here is measured from the call's start and passed in, as is every random number.
//!
//! ```
//! use std::time::Duration;
//! use retune_core::budget::{Budget, Decision, Failure, Pushback};
//!
//! let ms = Duration::from_millis;
//! let failure = Failure { transient: true, pushback: Pushback::Absent };
//! let mut budget = Budget::new(2, Some(ms(100)), None);
//! assert_eq!(budget.begin_attempt(ms(0)), Some(1));
//! assert_eq!(budget.failed(ms(5), failure, |_| Some(ms(50))), Decision::RetryAt(ms(55)));
//! assert_eq!(budget.begin_attempt(ms(55)), Some(2));
//! assert_eq!(budget.failed(ms(60), failure, |_| Some(ms(1))), Decision::GiveUp);
//! ```

use std::time::Duration;

use crate::throttle::{HedgeTokens, Throttle, Tokens};

/// Exponential backoff with jitter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    /// The first delay, before jitter.
    pub initial: Duration,
    /// No delay exceeds this, jitter included.
    pub max: Duration,
    /// How far jitter may move a delay either way, as a share of it from 0 to 1.
    pub jitter_ratio: f64,
}

impl Backoff {
    /// The delay after `doublings` earlier ones. `random` is uniform from 0 to 1.
    pub fn delay(&self, doublings: u32, random: f64) -> Duration {
        let doubled = self.initial.as_nanos().saturating_mul(2u128.saturating_pow(doublings));
        self.jitter(doubled, random)
    }

    /// [`delay`](Self::delay), where each is `multiplier` times the last.
    pub fn delay_by(&self, multiplier: f64, steps: u32, random: f64) -> Duration {
        // The cast saturates, and makes zero of zero times infinity.
        self.jitter(
            (self.initial.as_nanos() as f64 * multiplier.powf(steps.into())) as u128,
            random,
        )
    }

    /// The range is cut at `max` before the draw. Cutting the drawn delay would put half of all
    /// delays exactly at `max`, and a fleet would then retry in step.
    fn jitter(&self, nanos: u128, random: f64) -> Duration {
        let base = Duration::from_nanos_u128(nanos.min(self.max.as_nanos()));
        let spread = share_of(base, self.jitter_ratio);
        let (low, high) = (base - spread, base.saturating_add(spread).min(self.max));
        low + share_of(high - low, random)
    }
}

fn share_of(whole: Duration, share: f64) -> Duration {
    // Rounding can carry the product just past `whole`, or past what a `Duration` holds.
    Duration::try_from_secs_f64(whole.as_secs_f64() * share).map_or(whole, |part| part.min(whole))
}

/// What the server said about retrying, in `grpc-retry-pushback-ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushback {
    /// Nothing.
    Absent,
    /// Retry after exactly this long, if at all.
    After(Duration),
    /// Do not retry.
    Refuse,
}

/// A failed attempt, as far as the budget cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The status says that the service is unwell, so it costs a token even if no retry follows.
    pub transient: bool,
    /// What the server said about retrying.
    pub pushback: Pushback,
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// No further attempt starts. Unless another is running, this one's status is the call's.
    GiveUp,
    /// Wait until this time, which is never past the deadline, then ask to begin an attempt.
    RetryAt(Duration),
}

/// What one call may still spend on attempts.
#[derive(Debug)]
pub struct Budget<'a> {
    max_attempts: u32,
    deadline: Option<Duration>,
    throttle: Option<(&'a Tokens, Throttle)>,
    attempts: u32,
    doublings: u32,
    due: Option<Duration>,
    /// The delay between hedges, and the tokens that pay for them.
    hedging: Option<(Duration, &'a HedgeTokens)>,
}

/// The shortest wait before a hedge that was denied is asked for again.
const MIN_PAUSE: Duration = Duration::from_millis(1);

impl<'a> Budget<'a> {
    /// `max_attempts` counts the first attempt.
    pub fn new(
        max_attempts: u32,
        deadline: Option<Duration>,
        throttle: Option<(&'a Tokens, Throttle)>,
    ) -> Self {
        let due = Some(Duration::ZERO);
        Self { max_attempts, deadline, throttle, attempts: 0, doublings: 0, due, hedging: None }
    }

    /// Makes each attempt's successor due `delay` after its start, and cost one of `tokens`.
    pub fn hedged(self, delay: Duration, tokens: &'a HedgeTokens) -> Self {
        Self { hedging: Some((delay, tokens)), ..self }
    }

    /// When to ask for the next attempt, if there may be one.
    pub fn due(&self) -> Option<Duration> {
        self.due
    }

    /// Returns the new attempt's number, from 1, or `None` if attempts, time or tokens have run out.
    pub fn begin_attempt(&mut self, now: Duration) -> Option<u32> {
        self.due = None;
        if !self.allows_attempt(now) {
            return None;
        }
        if let Some((delay, tokens)) = self.hedging {
            let is_throttled = self.throttle.is_some_and(|(tokens, _)| !tokens.allow_retry());
            if self.attempts > 0 && (is_throttled || !tokens.spend()) {
                // Other calls may earn a token. Each wait is as long as the call so far.
                self.due = Some(now.saturating_add(now.max(MIN_PAUSE)));
                return None;
            }
            self.due = (self.attempts + 1 < self.max_attempts).then(|| now.saturating_add(delay));
        }
        self.attempts += 1;
        Some(self.attempts)
    }

    /// An attempt succeeded.
    pub fn succeeded(&self) {
        if let Some((tokens, throttle)) = &self.throttle {
            tokens.refund(throttle);
        }
    }

    /// An attempt failed. `propose` is the retry policy: it gets the number of doublings
    /// for [`Backoff::delay`], and is asked only if another attempt is possible.
    pub fn failed(
        &mut self,
        now: Duration,
        failure: Failure,
        propose: impl FnOnce(u32) -> Option<Duration>,
    ) -> Decision {
        let refused = failure.pushback == Pushback::Refuse;
        let possible = self.allows_attempt(now) && !refused;
        let proposal = if possible { propose(self.doublings) } else { None };
        let costs_a_token = failure.transient || refused || proposal.is_some();
        let throttled = costs_a_token
            && self.throttle.as_ref().is_some_and(|(tokens, throttle)| !tokens.spend(throttle));
        let Some(mut delay) = proposal.filter(|_| !throttled) else {
            self.give_up();
            return Decision::GiveUp;
        };
        self.doublings += 1;
        if let Pushback::After(wanted) = failure.pushback {
            // gRFC A6: the backoff after a pushback starts again from the initial one.
            (delay, self.doublings) = (wanted, 0);
        }
        let due = now.saturating_add(delay).min(self.deadline.unwrap_or(Duration::MAX));
        Decision::RetryAt(*self.due.insert(due))
    }

    /// No further attempt starts, even if one that is still running fails.
    pub fn give_up(&mut self) {
        (self.due, self.max_attempts) = (None, self.attempts);
    }

    fn allows_attempt(&self, now: Duration) -> bool {
        self.attempts < self.max_attempts && self.deadline.is_none_or(|deadline| now < deadline)
    }
}
