//! A hedge starts exactly when attempts, deadline, throttle and a whole token all allow it.

use std::time::Duration;

use arbitrary::Arbitrary;
use retune_core::budget::{Budget, Decision, Failure, Pushback};
use retune_core::throttle::{HedgeTokens, Tokens};

use super::throttle::{Bucket, Shape};
use crate::script::{self, Span};

/// The input of [`check`]. Calls follow one another on one channel until the steps run out.
pub type Script = script::Script<Setup, Step>;

/// The channel's policy, and how near its tokens are to running out.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    max_attempts: u8,
    delay: Span,
    deadline: Option<Span>,
    throttled: bool,
    shape: Shape,
    tokens_left: u8,
}

/// One thing that happens to the current call, or beside it.
#[derive(Arbitrary, Debug)]
pub struct Step(Event);

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Event {
    /// Time passes until a hedge is due, if one is.
    Due,
    /// One is asked for after this long, whether it is due or not.
    Ask(Span),
    /// An attempt fails with a status that starts the next at once, unless the server pushes back.
    Fail(Option<Option<Span>>),
    GiveUp,
    /// This call ends, and the next earns so many thousandths.
    NextCall {
        succeeded: bool,
        earns: u16,
    },
}

const TOKEN: u32 = 1000;
const FULL: u32 = 100 * TOKEN;

/// What the channel's two buckets must hold.
struct Levels {
    hedges: u32,
    throttle: Bucket,
}

/// Runs `script` as a series of calls.
pub fn check(Script { setup, steps }: &Script) {
    let (hedges, tokens) = (HedgeTokens::full(), Tokens::full());
    let left = u32::from(setup.tokens_left % 4);
    assert!((left..100).all(|_| hedges.spend()));
    let mut levels = Levels { hedges: left * TOKEN, throttle: Bucket::full(setup.shape) };

    let mut events = steps.iter().map(|step| step.0).peekable();
    while events.peek().is_some() {
        check_call(setup, (&hedges, &tokens), &mut levels, &mut events);
    }
    assert!((0..levels.hedges / TOKEN).all(|_| hedges.spend()) && !hedges.spend());
    levels.throttle.drain_with(&tokens);
}

fn check_call(
    setup: &Setup,
    (hedges, tokens): (&HedgeTokens, &Tokens),
    levels: &mut Levels,
    events: impl Iterator<Item = Event>,
) {
    let (delay, deadline) = (Duration::from(setup.delay), setup.deadline.map(Duration::from));
    let mut attempts_left = u32::from(setup.max_attempts % 5) + 1;
    let throttle = setup.throttled.then_some((tokens, levels.throttle.throttle()));
    let mut budget = Budget::new(attempts_left, deadline, throttle).hedged(delay, hedges);
    let (mut now, mut attempts) = (Duration::ZERO, 0);
    let in_time = |now| deadline.is_none_or(|deadline| now < deadline);

    for event in [Event::Due].into_iter().chain(events) {
        let wait = match event {
            Event::Due => match budget.due() {
                Some(due) => due.saturating_sub(now),
                None => continue,
            },
            Event::Ask(wait) => wait.into(),
            Event::Fail(pushback) => {
                let (pushback, wait) = match pushback.map(|wait| wait.map(Duration::from)) {
                    None => (Pushback::Absent, Some(Duration::ZERO)),
                    Some(wait) => (wait.map_or(Pushback::Refuse, Pushback::After), wait),
                };
                let allowed = !setup.throttled || levels.throttle.spend();
                let due = wait
                    .filter(|_| allowed && attempts_left > 0 && in_time(now))
                    .map(|wait| now.saturating_add(wait).min(deadline.unwrap_or(Duration::MAX)));
                let failure = Failure { transient: true, pushback };
                let decision = budget.failed(now, failure, |_| Some(Duration::ZERO));
                assert_eq!(decision, due.map_or(Decision::GiveUp, Decision::RetryAt));
                assert_eq!(budget.due(), due);
                attempts_left = due.map_or(0, |_| attempts_left);
                continue;
            }
            Event::GiveUp => {
                budget.give_up();
                assert_eq!(budget.due(), None);
                attempts_left = 0;
                continue;
            }
            Event::NextCall { succeeded, earns } => {
                if succeeded {
                    budget.succeeded();
                    levels.throttle.refund();
                }
                // Mostly part of a token, and now and then enough to fill the bucket.
                let earns = if earns < 1000 { FULL - 1 } else { u32::from(earns % 1500) };
                hedges.earn(f64::from(earns) / f64::from(TOKEN));
                levels.hedges = FULL.min(levels.hedges + earns);
                return;
            }
        };

        now = now.saturating_add(wait);
        let (begun, due) = (budget.begin_attempt(now), budget.due());
        let cost = if attempts == 0 { 0 } else { TOKEN };
        if attempts_left == 0 || !in_time(now) {
            assert_eq!((begun, due), (None, None));
        } else if cost > levels.hedges || (cost > 0 && !levels.throttle.allows_retry()) {
            assert_eq!(begun, None);
            assert!(due > Some(now) || due == Some(Duration::MAX), "a denied hedge must not spin");
        } else {
            (attempts, attempts_left) = (attempts + 1, attempts_left - 1);
            levels.hedges -= cost;
            assert_eq!(begun, Some(attempts));
            assert_eq!(due, (attempts_left > 0).then(|| now.saturating_add(delay)));
        }
    }
}
