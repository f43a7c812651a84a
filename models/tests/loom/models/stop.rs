//! Stop closes the cell and then the gate; a call passes the gate and then captures.

use std::sync::Arc;

use retune_models::loom::cell::{Cell, Refused};
use retune_models::loom::gate::Gate;
use retune_models::loom::lanes::Lanes;
use retune_models::loom::{explore, spawn};

use crate::probe::{Probe, look, probed_cell};

/// Runs `user` against a stop, on a cell that holds probe `a`.
fn against_stop<R: Send + 'static>(user: fn(&Cell<Probe>, &Gate<()>) -> R) -> R {
    let shared = Arc::new((probed_cell(1).0, Gate::new(Lanes::at_least(1), || ())));
    let user = spawn(0, &shared, move |(cell, gate)| user(cell, gate));
    let (cell, gate) = &*shared;
    cell.close();
    gate.close();
    user.join().unwrap()
}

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
fn an_admitted_call_captures_its_generation_through_stop() {
    explore([None, Some((1, 'a'))], || {
        against_stop(|cell, gate| gate.enter().map(|_pass| look(cell)))
    });
}

#[test]
fn whoever_is_refused_a_call_is_refused_an_update() {
    explore([(true, true), (true, false), (false, false)], || {
        against_stop(|cell, gate| (gate.enter().is_some(), cell.publish(None).is_ok()))
    });
}
