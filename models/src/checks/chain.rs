//! Whatever its stages do, a walk answers each waiting one once, with the first cause to reach it.

use arbitrary::Arbitrary;
use retune_core::chain::{Handoff, MAX_INTERCEPTORS, Walk};

use crate::script::{self, take};

/// The input of [`check`].
pub type Script = script::Script<Setup, Step>;

/// How long the chain is, and how far the call gets before anything else happens.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    interceptors: u8,
    stages_left: u8,
}

/// Something that one of the live stages, counted from the innermost, does.
#[derive(Arbitrary, Debug)]
pub struct Step(Action, u8);

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Action {
    CallNext,
    Answer,
    GiveUp,
    Return,
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Entering,
    Waiting,
    Unwinding,
    Finished,
}

struct Stage {
    state: State,
    /// What this stage is told in place of the outcome, once it has been cut off.
    cut: Option<fn(usize) -> Handoff>,
}

const STARTED: Stage = Stage { state: State::Entering, cut: None };

/// Drives a [`Walk`] as the runtime does, beside a plain list of stages that predicts its answers.
struct Driver {
    walk: Walk,
    stages: Vec<Stage>,
    last: usize,
}

impl Driver {
    fn call_next(&mut self, stage: usize, answer: bool) {
        let allowed = self.stages[stage].state == State::Entering && stage < self.last;
        let started =
            if answer { self.walk.short_circuit(stage) } else { self.walk.descend(stage) };
        assert_eq!(started, allowed.then_some(stage + 1));
        if allowed {
            self.stages[stage].state = State::Waiting;
            self.stages.push(STARTED);
            self.last = if answer { stage + 1 } else { self.last };
        }
    }

    fn give_up(&mut self, stage: usize) {
        let doomed = self.walk.abandon(stage);
        if self.stages[stage].state == State::Waiting {
            self.stages[stage].state = State::Unwinding;
            self.cut_off(stage + 1, Handoff::Abandoned, doomed);
        } else {
            assert_eq!(doomed, None);
        }
    }

    fn interrupt(&mut self) {
        let doomed = self.walk.interrupt();
        self.cut_off(0, Handoff::Interrupted, doomed);
    }

    fn cut_off(&mut self, from: usize, cause: fn(usize) -> Handoff, doomed: Option<usize>) {
        for stage in &mut self.stages[from..] {
            stage.cut.get_or_insert(cause);
        }
        assert_eq!(doomed, self.stages.iter().position(|stage| stage.state == State::Entering));
        if let Some(stage) = doomed {
            assert_eq!(self.walk.descend(stage), None, "a stage that was cut off went on");
            self.finish(stage);
        }
    }

    fn finish(&mut self, stage: usize) {
        self.give_up(stage);
        self.stages[stage].state = State::Finished;
        let expected = match &mut self.stages[..=stage] {
            [Stage { cut: None, .. }] => Handoff::Caller,
            [.., Stage { state: state @ State::Waiting, cut }, _] => {
                *state = State::Unwinding;
                cut.unwrap_or(Handoff::Outcome)(stage - 1)
            }
            _ => Handoff::Nobody,
        };
        assert_eq!(self.walk.finish(stage), expected);
        assert_eq!(self.walk.finish(stage), Handoff::Nobody, "a stage finished twice");
    }

    /// The live stages, innermost first.
    fn live(&self) -> Vec<usize> {
        let is_live = |stage: &usize| self.stages[*stage].state != State::Finished;
        let live = Vec::from_iter((0..self.stages.len()).rev().filter(is_live));
        assert!((0..=self.last).all(|stage| self.walk.is_live(stage) == live.contains(&stage)));
        assert_eq!((self.walk.innermost(), self.walk.last()), (live.first().copied(), self.last));
        live
    }
}

/// Runs `script` on a walk, then unwinds what is left.
pub fn check(Script { setup, steps }: &Script) {
    let last = match usize::from(setup.interceptors) {
        long @ 0..=MAX_INTERCEPTORS => long,
        other => other % 6,
    };
    let mut driver = Driver { walk: Walk::new(last), stages: vec![STARTED], last };
    for stage in 0..last.saturating_sub(usize::from(setup.stages_left % 4)) {
        driver.call_next(stage, false);
    }
    for &Step(action, choice) in steps {
        // Half of all steps fall to the innermost stage, as most do in a real call.
        let Some(stage) = take(&mut driver.live(), choice.saturating_sub(128)) else { break };
        match action {
            Action::CallNext => driver.call_next(stage, false),
            Action::Answer => driver.call_next(stage, true),
            Action::GiveUp => driver.give_up(stage),
            Action::Return => driver.finish(stage),
            Action::Interrupt => driver.interrupt(),
        }
    }
    while let Some(&stage) = driver.live().first() {
        driver.finish(stage);
    }
}
