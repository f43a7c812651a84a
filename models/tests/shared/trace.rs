//! What one call did, and the rules that it must have kept under any schedule.

use super::call::Policy;
use crate::chain::Handoff;
use crate::completion::{Completion, Ending};

/// A generation's number and its policy.
pub type Generation = (u64, Policy);

#[derive(Clone, Copy, Debug)]
pub enum Event {
    CalledNext(usize),
    Attempt(u32),
    GaveUp(usize),
    Told(Handoff),
}

#[derive(Debug, Default)]
pub struct Trace {
    /// What the call captured, unless the gate refused it.
    pub admitted: Option<Generation>,
    pub events: Vec<(Event, Generation)>,
    /// Whether the chain's own outcome reached the caller.
    pub replied: bool,
}

impl Trace {
    pub fn attempts(&self) -> usize {
        self.events.iter().filter(|(event, _)| matches!(event, Event::Attempt(_))).count()
    }

    /// Checks a call that has ended.
    pub fn check(&self, completion: &Completion) {
        let Some(captured @ (_, policy)) = self.admitted else {
            return;
        };
        let ending = completion.ending().expect("the call never completed");
        assert_eq!(self.replied, ending == Ending::Reply, "{self:?}");

        let (mut waiting, mut entered, mut attempts) = (Vec::new(), 0, 0);
        let (mut unwinding, mut interrupted) = (false, false);
        for &(event, generation) in &self.events {
            assert_eq!(generation, captured, "the call changed generation");
            match event {
                Event::CalledNext(stage) => {
                    assert!(stage == entered && stage < policy.interceptors, "{self:?}");
                    assert!(!unwinding && attempts == 0, "{self:?}");
                    entered += 1;
                    waiting.push(stage);
                }
                Event::Attempt(number) => {
                    attempts += 1;
                    assert!(number == attempts && number <= policy.max_attempts, "{self:?}");
                    assert!(!unwinding && entered == policy.interceptors, "{self:?}");
                }
                Event::GaveUp(stage) => waiting.retain(|other| *other != stage),
                Event::Told(handoff) => {
                    let stage = match handoff {
                        Handoff::Outcome(stage) if !interrupted => stage,
                        Handoff::Abandoned(stage) | Handoff::Interrupted(stage) => stage,
                        _ => panic!("{handoff:?} is out of place in {self:?}"),
                    };
                    assert_eq!(waiting.pop(), Some(stage), "not innermost first: {self:?}");
                    unwinding = true;
                    interrupted |= handoff == Handoff::Interrupted(stage);
                }
            }
        }
        assert!(waiting.is_empty(), "a stage was never answered: {self:?}");
        assert!(!(interrupted && self.replied), "{self:?}");
    }
}
