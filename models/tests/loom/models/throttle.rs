//! One channel's tokens under concurrent calls.

use std::sync::Arc;

use crate::cell::Cell;
use crate::explore::{explore, explore_within, spawn};
use crate::lanes::Lanes;
use crate::throttle::{Throttle, Tokens};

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
