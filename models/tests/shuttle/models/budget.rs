//! Budgets that share one throttle, under every interleaving.

use std::sync::Arc;
use std::time::Duration;

use retune_models::shuttle::budget::{Budget, Decision, Failure, Pushback};
use retune_models::shuttle::throttle::{Throttle, Tokens};
use retune_models::shuttle::{exhaust, spawn};

const UNAVAILABLE: Failure = Failure { transient: true, pushback: Pushback::Absent };

/// Seven tokens allow three retries: at six, five and four.
const THROTTLE: Throttle = Throttle { max_tokens: 7, token_ratio: 1.0 };

/// Returns how many attempts a call makes against a server that always fails.
fn fail(tokens: &Tokens) -> u32 {
    let mut budget = Budget::new(3, None, Some((tokens, THROTTLE)));
    loop {
        let attempt = budget.begin_attempt(Duration::ZERO).unwrap();
        if budget.failed(Duration::ZERO, UNAVAILABLE, |_| Some(Duration::ZERO)) == Decision::GiveUp
        {
            return attempt;
        }
    }
}

/// `(3, 1)` and `(1, 3)` arise because a last attempt's failure also takes a token.
#[test]
fn failing_calls_share_the_retries_and_keep_their_attempt_bound() {
    exhaust([(1, 3), (2, 3), (3, 1), (3, 2)], || {
        let tokens = Arc::new(Tokens::full());
        let other = spawn(&tokens, fail);
        (fail(&tokens), other.join().unwrap())
    });
}

/// At five tokens a call has one retry left. A success in time buys it a second.
#[test]
fn a_success_buys_a_failing_call_at_most_one_more_attempt() {
    exhaust([2, 3], || {
        let tokens = Arc::new(Tokens::full());
        assert!(tokens.spend(&THROTTLE) && tokens.spend(&THROTTLE));
        let success =
            spawn(&tokens, |tokens| Budget::new(3, None, Some((tokens, THROTTLE))).succeeded());
        let attempts = fail(&tokens);
        success.join().unwrap();
        attempts
    });
}
