//! Runs one schedule.

use std::mem;
use std::time::Duration;

use retune::AnyPolicy;

use super::history::{Effect, SharedHistory};
use super::scenario::Scenario;
use super::step::Step;
use super::world::{Fault, World};
use super::{executor, panics};

/// One step that was taken.
pub(super) struct Taken {
    pub(super) step: Step,
    /// Every step that could have been, this one included.
    pub(super) choices: Vec<Step>,
    pub(super) effects: Vec<Effect>,
}

pub(super) enum End {
    Passed,
    Failed(Fault),
    /// The last step was a wait with nothing to wait for, so there is no such schedule.
    NoTimer,
    /// The step that was asked for could not be taken.
    Impossible,
    /// It used all the steps that it was allowed.
    Cut,
}

/// How to run a schedule.
pub(super) struct Plan<'a> {
    /// The number of steps that `is_wanted` decides. After them, the first choice is taken.
    pub(super) fixed: usize,
    pub(super) is_wanted: &'a dyn Fn(usize, Step) -> bool,
    pub(super) max_steps: usize,
    pub(super) patience: Duration,
}

impl Plan<'_> {
    pub(super) fn run<P: AnyPolicy>(
        &self,
        scenario: impl Fn() -> Scenario<P>,
    ) -> (Vec<Taken>, End) {
        let (mut taken, history) = (Vec::new(), SharedHistory::default());
        let end = panics::watch(|| {
            executor::run(async |news| {
                let mut world = World::new(scenario(), self.patience, history.clone(), news)?;
                self.follow(&mut world, &history, &mut taken).await
            })
        });
        (taken, end.flatten().unwrap_or_else(End::Failed))
    }

    async fn follow<P: AnyPolicy>(
        &self,
        world: &mut World<P>,
        history: &SharedHistory,
        taken: &mut Vec<Taken>,
    ) -> Result<End, Fault> {
        world.settle().await;
        // After a panic, `watch` gives the verdict.
        while !panics::any() {
            let (at, choices) = (taken.len(), world.choices());
            let wanted = |step: &&Step| at >= self.fixed || (self.is_wanted)(at, **step);
            let step = match choices.iter().find(wanted) {
                // A wait is tried even so, since it may show a hang in place of being a step.
                Some(step) if at == self.max_steps && *step != Step::Wait => return Ok(End::Cut),
                Some(step) => *step,
                None if at < self.fixed => return Ok(End::Impossible),
                None => return world.finish().await.map(|()| End::Passed),
            };
            let is_forced = step == choices[0];
            taken.push(Taken { step, choices, effects: Vec::new() });
            let happened = world.take(step).await;
            taken[at].effects = mem::take(&mut history.lock().effects);
            if !happened? {
                taken.pop();
                return match at + 1 < self.fixed {
                    true => Ok(End::Impossible),
                    false if is_forced => Err(world.hang()),
                    false => Ok(End::NoTimer),
                };
            }
            if at == self.max_steps {
                taken.pop();
                return Ok(End::Cut);
            }
        }
        Ok(End::Passed)
    }
}
