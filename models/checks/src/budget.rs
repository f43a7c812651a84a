//! Calls retry exactly when attempts, deadline, policy, pushback and throttle all allow it.

use std::time::Duration;

use arbitrary::Arbitrary;
use retune_core::budget::{Budget, Decision, Failure, Pushback};
use retune_core::throttle::Tokens;

use super::throttle::{Bucket, Shape};
use crate::script::{self, Span};

/// The input of [`check`]. Calls follow one another on one channel until the steps run out.
pub type Script = script::Script<Setup, Step>;

/// The channel's policy.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    max_attempts: u8,
    deadline: Option<Span>,
    throttled: bool,
    shape: Shape,
}

/// One attempt. Its two bytes are shares of 256, so that most attempts can be retried.
#[derive(Arbitrary, Debug)]
pub struct Step {
    takes: Option<Span>,
    success: u8,
    transient: bool,
    pushback: Option<Option<Span>>,
    refusal: u8,
    delay: Span,
}

impl Step {
    fn failure(&self) -> Option<Failure> {
        let pushback = match self.pushback {
            None => Pushback::Absent,
            Some(None) => Pushback::Refuse,
            Some(Some(delay)) => Pushback::After(delay.into()),
        };
        (self.success < 224).then_some(Failure { transient: self.transient, pushback })
    }

    fn proposal(&self) -> Option<Duration> {
        (self.refusal < 224).then_some(self.delay.into())
    }
}

/// Runs `script` as a series of calls.
pub fn check(Script { setup, steps }: &Script) {
    let (tokens, mut bucket) = (Tokens::full(), Bucket::full(setup.shape));
    let mut steps = steps.iter();
    while let Some(first) = steps.next() {
        check_call(setup, &tokens, &mut bucket, [first].into_iter().chain(&mut steps));
    }
    bucket.drain_with(&tokens);
}

fn check_call<'a>(
    setup: &Setup,
    tokens: &Tokens,
    bucket: &mut Bucket,
    steps: impl Iterator<Item = &'a Step>,
) {
    let max_attempts = u32::from(setup.max_attempts % 10) + 1;
    let deadline = setup.deadline.map(Duration::from);
    let expired = |now| deadline.is_some_and(|deadline| now >= deadline);
    let throttle = setup.throttled.then_some((tokens, bucket.throttle()));
    let mut budget = Budget::new(max_attempts, deadline, throttle);
    let (mut now, mut retries_since_pushback) = (Duration::ZERO, 0);

    for (attempt, step) in (1..).zip(steps) {
        assert!(attempt <= max_attempts, "a retry was promised past the attempt bound");
        if expired(now) {
            return assert_eq!(budget.begin_attempt(now), None);
        }
        assert_eq!(budget.begin_attempt(now), Some(attempt));
        now = now.saturating_add(step.takes.map_or(Duration::ZERO, Duration::from));
        let Some(failure) = step.failure() else {
            budget.succeeded();
            return bucket.refund();
        };

        let mut asked = None;
        let decision = budget.failed(now, failure, |doublings| {
            asked = Some(doublings);
            step.proposal()
        });
        let refused = failure.pushback == Pushback::Refuse;
        let may_ask = attempt < max_attempts && !expired(now) && !refused;
        assert_eq!(asked, may_ask.then_some(retries_since_pushback));

        let proposal = asked.and(step.proposal());
        let spends = setup.throttled && (failure.transient || refused || proposal.is_some());
        let throttled = spends && !bucket.spend();
        let Some(proposal) = proposal.filter(|_| !throttled) else {
            assert_eq!(decision, Decision::GiveUp);
            return assert!(attempt < max_attempts || budget.begin_attempt(now).is_none());
        };
        let delay;
        (delay, retries_since_pushback) = match failure.pushback {
            Pushback::After(wanted) => (wanted, 0),
            _ => (proposal, retries_since_pushback + 1),
        };
        now = now.saturating_add(delay);
        now = deadline.map_or(now, |deadline| deadline.min(now));
        assert_eq!(decision, Decision::RetryAt(now));
    }
}
