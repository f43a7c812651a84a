//! Stop closes the cell and then the gate; a call passes the gate and then captures.

use crate::cell::Refused;
use crate::completion::Completion;
use crate::explore::{explore, spawn};
use crate::probe::{look, probed_cell};
use crate::shared::call::{self, Channel, Policy, Script};

const GUARDED: Policy = Policy { interceptors: 1, max_attempts: 1 };

#[test]
fn nothing_is_published_once_close_has_returned() {
    explore([(1, 'a'), (2, 'b')], || {
        let (cell, ledger) = probed_cell(1);
        let candidate = ledger.probe('b');
        let writer = spawn(0, &cell, |cell| cell.publish(candidate));
        cell.close();
        let at_close = look(&cell);
        match writer.join().unwrap() {
            Ok(number) => assert_eq!((at_close.0, ledger.freed()), (number, "a".into())),
            Err(why) => assert_eq!((why, ledger.freed()), (Refused::Closed, "b".into())),
        }
        assert_eq!(look(&cell), at_close);
        at_close
    });
}

#[test]
fn an_admitted_call_keeps_its_interceptors_through_stop() {
    explore([None, Some(1)], || {
        let channel = Channel::new(1, GUARDED);
        let caller = spawn(0, &channel, |channel| {
            call::run(channel, &Completion::default(), Script::default())
        });
        channel.stop();
        caller.join().unwrap().admitted.map(|(_, policy)| policy.interceptors)
    });
}

#[test]
fn whoever_is_refused_a_call_is_refused_an_update() {
    explore([(true, true), (true, false), (false, false)], || {
        let channel = Channel::new(1, GUARDED);
        let user = spawn(0, &channel, |channel| {
            (channel.gate.enter().is_some(), channel.cell.publish(None).is_ok())
        });
        channel.stop();
        user.join().unwrap()
    });
}
