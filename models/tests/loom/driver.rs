//! A driver of scripted stages. It asks core's `Stages` each question at the point where the
//! runtime's futures do, and decides nothing itself.

use std::task::{Poll, ready};

use retune_models::loom::chain::{Halt, Stages};
use retune_models::loom::completion::{Completion, Ending};

/// What has happened outside the driver.
#[derive(Clone, Copy, Default)]
pub struct Events {
    pub reply: bool,
    pub deadline: bool,
    pub cut: bool,
    /// What the scripted interceptors wait for.
    pub signal: bool,
    /// The time for unwinding is up.
    pub overdue: bool,
}

/// How an interceptor behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Script {
    Plain,
    /// It waits for the signal before it calls `next`.
    WaitsBefore,
    /// It waits for the signal after `next.run` has returned.
    WaitsAfter,
    /// It never returns, once `next.run` has.
    Stuck,
    /// At the signal it drops `next.run`, and returns.
    Abandons,
    /// At the signal it returns, having leaked `next.run`.
    Leaks,
    /// At the signal it polls `next.run` once more with a waker of its own, drops both, and goes on
    /// until the reply.
    AbandonsAndWaits,
    /// It polls `next.run` only once, and then only collects its outcome.
    Neglects,
}

pub type Outcome = Result<(), Halt>;

#[derive(Default)]
struct Stage {
    has_called_next: bool,
    /// What `next.run` has returned, or is about to.
    inner_outcome: Option<Outcome>,
    /// How often it has been polled in this poll of the driver.
    polls: u32,
}

pub struct Driver {
    completion: &'static Completion,
    state: Stages<'static>,
    scripts: Vec<Script>,
    /// Those that have entered. The call itself is the one after the last script.
    stages: Vec<Stage>,
    /// Each stage that has exited, with what its outer neighbour got.
    pub exits: Vec<(usize, Outcome)>,
    is_concluded: bool,
}

impl Driver {
    pub fn new(completion: &'static Completion, scripts: &[Script]) -> Self {
        let (state, scripts) = (Stages::new(completion), scripts.to_vec());
        Self { completion, state, scripts, stages: vec![], exits: vec![], is_concluded: false }
    }

    pub fn entered(&self) -> usize {
        self.stages.len()
    }

    pub fn is_finished(&self) -> bool {
        self.is_concluded && !self.state.is_running()
    }

    pub fn poll(&mut self, events: Events) {
        self.stages.iter_mut().for_each(|stage| stage.polls = 0);
        if !self.is_concluded {
            for (has_come, ending) in
                [(events.cut, Ending::Stopped), (events.deadline, Ending::Deadline)]
            {
                _ = has_come && self.completion.settle(ending);
            }
            if !self.completion.is_interrupted() && self.run_next(0, events).is_ready() {
                self.completion.settle(Ending::Reply);
            }
            if self.completion.ending().is_none() {
                return;
            }
            self.is_concluded = true;
            self.state.abandon(0);
        }
        if events.overdue {
            self.state.expire();
        }
        _ = self.unwind(0, events);
    }

    /// `next.run`, of the interceptor outside `stage`.
    fn run_next(&mut self, stage: usize, events: Events) -> Poll<Outcome> {
        if self.entered() == stage {
            assert_eq!(self.state.enter(), stage);
            self.stages.push(Stage::default());
        } else {
            self.state.polled_by_next(stage);
        }
        self.poll_stage(stage, events)
    }

    /// Returns the outcome of `first`, if that comes of it.
    fn unwind(&mut self, first: usize, events: Events) -> Poll<Outcome> {
        while let Some(stage) = self.state.to_unwind(first) {
            let outcome = ready!(self.poll_stage(stage, events));
            if stage == first {
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    }

    fn poll_stage(&mut self, stage: usize, events: Events) -> Poll<Outcome> {
        self.stages[stage].polls += 1;
        let returned = loop {
            if let Some(halt) = self.state.must_drop(stage) {
                assert!(!self.stages[stage].has_called_next, "dropped with something to unwind");
                break Err(halt);
            }
            if let Poll::Ready(outcome) = self.poll_script(stage, events) {
                break outcome;
            }
            if let Poll::Ready(outcome) = self.unwind(stage + 1, events) {
                self.stages[stage].inner_outcome = Some(outcome);
                continue;
            }
            let Some(halt) = self.state.is_overdue(stage) else { return Poll::Pending };
            break Err(halt);
        };
        let outcome = self.state.exit(stage).map_or(returned, Err);
        _ = self.unwind(stage + 1, events);
        self.exits.push((stage, outcome));
        Poll::Ready(outcome)
    }

    fn poll_script(&mut self, stage: usize, events: Events) -> Poll<Outcome> {
        let when =
            |has_come: bool, outcome| if has_come { Poll::Ready(outcome) } else { Poll::Pending };
        let Some(&script) = self.scripts.get(stage) else { return when(events.reply, Ok(())) };
        let has_called_next = self.stages[stage].has_called_next;
        match script {
            Script::WaitsBefore if !events.signal => return Poll::Pending,
            Script::Leaks if events.signal && has_called_next => return Poll::Ready(Ok(())),
            Script::Abandons if events.signal && has_called_next => {
                self.state.abandon(stage + 1);
                return Poll::Ready(Ok(()));
            }
            Script::AbandonsAndWaits if events.signal && has_called_next => {
                if self.stages[stage].inner_outcome.replace(Ok(())).is_none() {
                    // Nothing can wake the stages through that poll's waker, so it counts for none.
                    self.state.polled_by_next(stage + 1);
                    self.state.abandon(stage + 1);
                }
                return when(events.reply, Ok(()));
            }
            _ => self.stages[stage].has_called_next = true,
        }
        let outcome = match self.stages[stage].inner_outcome {
            Some(outcome) => outcome,
            None if script == Script::Neglects && has_called_next => return Poll::Pending,
            None => ready!(self.run_next(stage + 1, events)),
        };
        self.stages[stage].inner_outcome = Some(outcome);
        when(script != Script::Stuck && (script != Script::WaitsAfter || events.signal), outcome)
    }

    /// The most that any one stage was polled in the driver's latest poll.
    pub fn most_polls(&self) -> u32 {
        self.stages.iter().map(|stage| stage.polls).max().unwrap_or(0)
    }
}
