//! One channel's tokens under concurrent calls.

use std::sync::Arc;
use std::time::Duration;

use retune_models::loom::budget::Budget;
use retune_models::loom::cell::Cell;
use retune_models::loom::lanes::Lanes;
use retune_models::loom::throttle::{HedgeTokens, Throttle, Tokens};
use retune_models::loom::{explore, explore_within, spawn};

const EIGHT: Throttle = Throttle { max_tokens: 8, token_ratio: 1.0 };
const SIXTEEN: Throttle = Throttle { max_tokens: 16, token_ratio: 1.0 };

/// Drains a bucket that is more than half full, and returns the level that it had, in sixteenths.
fn sixteenths(tokens: &Tokens) -> usize {
    9 + (0..).take_while(|_| tokens.spend(&SIXTEEN)).count()
}

#[test]
fn only_one_of_two_calls_gets_the_last_retry() {
    explore([[false, true], [true, false]], || {
        let tokens = Arc::new(Tokens::full());
        assert!(tokens.spend(&EIGHT) && tokens.spend(&EIGHT));
        let calls = [0, 1].map(|lane| spawn(lane, &tokens, |tokens| tokens.spend(&EIGHT)));
        calls.map(|call| call.join().unwrap())
    });
}

/// From 14 sixteenths, a spend and a refund each move the level by 2 before the update, or 1 after.
#[test]
fn spend_refund_and_update_neither_lose_nor_add_tokens() {
    explore_within(Some(4), [(8, 8, 14), (8, 16, 13), (16, 8, 15), (16, 16, 14)], || {
        let channel = Arc::new((Cell::new(Lanes::at_least(1), Some(EIGHT)), Tokens::full()));
        let (cell, tokens) = &*channel;
        tokens.spend(&EIGHT);
        let call = |change: fn(&Tokens, &Throttle)| {
            spawn(0, &channel, move |(cell, tokens)| {
                let throttle = *cell.capture().get().unwrap();
                change(tokens, &throttle);
                throttle.max_tokens
            })
        };
        let failed = call(|tokens, throttle| assert!(tokens.spend(throttle)));
        let succeeded = call(Tokens::refund);
        cell.publish(Some(SIXTEEN)).unwrap();
        (failed.join().unwrap(), succeeded.join().unwrap(), sixteenths(tokens))
    });
}

/// Hedge tokens of which `left` remain.
fn hedge_tokens(left: usize) -> Arc<HedgeTokens> {
    let tokens = HedgeTokens::full();
    assert!((left..100).all(|_| tokens.spend()));
    Arc::new(tokens)
}

/// Makes a call's first attempt, and returns whether it gets a hedge.
fn hedge(tokens: &HedgeTokens) -> bool {
    let mut budget = Budget::new(2, None, None).hedged(Duration::ZERO, tokens);
    assert_eq!(budget.begin_attempt(Duration::ZERO), Some(1));
    budget.begin_attempt(Duration::ZERO).is_some()
}

#[test]
fn only_one_of_two_calls_gets_the_last_hedge() {
    explore([[false, true], [true, false]], || {
        let tokens = hedge_tokens(1);
        let calls = [0, 1].map(|lane| spawn(lane, &tokens, hedge));
        calls.map(|call| call.join().unwrap())
    });
}

/// The outcome is whether the racing call got the token, and whether a later one did.
#[test]
fn two_shares_earned_at_once_buy_exactly_one_hedge() {
    explore([(true, false), (false, true)], || {
        let tokens = hedge_tokens(0);
        let earners = [0, 1].map(|lane| spawn(lane, &tokens, |tokens| tokens.earn(0.5)));
        let racer = spawn(0, &tokens, hedge);
        earners.into_iter().for_each(|earner| earner.join().unwrap());
        (racer.join().unwrap(), hedge(&tokens))
    });
}
