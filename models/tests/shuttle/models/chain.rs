//! A chain's walk against the endings that other threads offer. `Trace::check` checks the unwinding.

use std::sync::Arc;

use crate::completion::Completion;
use crate::completion::Ending::{Cancelled, Deadline, Reply, Stopped};
use crate::explore::{exhaust, spawn};
use crate::shared::call::{Call, Channel, Policy, Script};
use crate::shared::trace::Trace;

fn race_every_ending(script: Script) {
    exhaust([Reply, Cancelled, Deadline, Stopped].map(|ending| ending as u8), move || {
        let channel = Channel::new(1, Policy { interceptors: 2, max_attempts: 2 });
        let completion = Arc::new(Completion::default());
        let mut trace = Trace::default();
        let mut call = Call::start(&channel, &completion, script, &mut trace).unwrap();
        let rivals = [Cancelled, Deadline, Stopped]
            .map(|ending| spawn(&completion, move |completion| completion.settle(ending)));
        while call.step() {}
        let won = rivals.map(|rival| usize::from(rival.join().unwrap()));
        drop(call);
        trace.check(&completion);
        assert_eq!(won.iter().sum::<usize>() + usize::from(trace.replied), 1);
        completion.ending().unwrap() as u8
    });
}

#[test]
fn a_retried_call_unwinds_once_wherever_it_is_interrupted() {
    race_every_ending(Script { failures: 1, ..Script::default() });
}

#[test]
fn a_rejected_call_unwinds_once_wherever_it_is_interrupted() {
    race_every_ending(Script { rejects: Some(1), ..Script::default() });
}

#[test]
fn a_short_circuit_unwinds_once_wherever_it_is_interrupted() {
    race_every_ending(Script { answers: Some(0), ..Script::default() });
}

#[test]
fn an_abandoned_call_unwinds_once_wherever_it_is_interrupted() {
    race_every_ending(Script { gives_up: Some(0), ..Script::default() });
}
