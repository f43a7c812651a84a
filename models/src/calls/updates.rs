//! A scenario's updates and rollouts, in their order.

use std::vec;

use retune::internals::{draw_next, roll_out_unjudged};
use retune::{AnyPolicy, Control, Error};

use super::scenario::Update;
use super::step::Step;

pub(super) struct Updates<P> {
    rest: vec::IntoIter<Update<P>>,
    is_rolling_out: bool,
}

impl<P: AnyPolicy> Updates<P> {
    pub(super) fn new(updates: Vec<Update<P>>) -> Self {
        Self { rest: updates.into_iter(), is_rolling_out: false }
    }

    pub(super) fn choices(&self) -> impl Iterator<Item = Step> + use<P> {
        let verdicts = self.is_rolling_out.then_some([Step::Promote, Step::RollBack]);
        let next = self.rest.as_slice().first();
        let next = next.map(|update| if update.is_rollout { Step::RollOut } else { Step::Update });
        verdicts.into_iter().flatten().chain(next)
    }

    /// For each policy that a call can get, whether it is a candidate.
    pub(super) fn arms(&self) -> &'static [bool] {
        if self.is_rolling_out { &[false, true] } else { &[false] }
    }

    /// Decides which policy the next call gets.
    pub(super) fn draw(&self, candidate: bool) {
        if self.is_rolling_out {
            draw_next(candidate);
        }
    }

    /// Takes one of the [`choices`](Self::choices).
    pub(super) fn take(&mut self, step: Step, control: &Control<P>) -> Result<(), Error> {
        self.is_rolling_out = step == Step::RollOut;
        let mut next_edit = || self.rest.next().expect("it was a choice").edit;
        match step {
            Step::Promote => control.promote().map(drop),
            Step::RollBack => control.abort().map(drop),
            Step::RollOut => {
                let mut candidate = control.current().policy;
                next_edit()(&mut candidate);
                roll_out_unjudged(control, candidate)
            }
            _ => control.update(next_edit()).map(drop),
        }
    }
}
