//! Chooses a model's schedules. A model sets its scene in one fixed order, and only its [`race`] is
//! explored, so no preemption is wasted on a handshake.

use std::cell::Cell;

use futures_util::FutureExt;
use retune_models::outcomes::{self, Outcome};
use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, MaxSteps, Runner};

use crate::rt::{self, JoinHandle};

/// The seed is 1, unless the variable that shuttle's own schedulers read gives another.
fn seed() -> u64 {
    std::env::var("SHUTTLE_RANDOM_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"))
}

/// How many times a schedule by priorities preempts a task. PCT calls this a depth of four.
const PREEMPTIONS: usize = 3;

/// The other schedules switch to a random task at one step in this many.
const MEAN_RUN: u32 = 6;

thread_local! {
    static IS_SETTLING: Cell<bool> = const { Cell::new(false) };
    static IS_RACING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `model` under this many seeded schedules. Together they must reach exactly the `expected`
/// outcomes, and each must leave no task behind.
pub(crate) fn sample<O: Outcome>(
    schedules: usize,
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    outcomes::require(expected, model, |execution| {
        let mut config = Config::new();
        config.max_steps = MaxSteps::FailAfter(50_000);
        // A debug build nests whole futures on the stack.
        config.stack_size = 512 << 10;
        config.silence_warnings = true;
        Runner::new(Races::new(schedules), config).run(move || {
            rt::reset();
            execution();
            settle();
            assert_eq!(rt::running_tasks(), 0, "tasks outlive their transport");
        });
    });
}

/// Returns once no other task can run. Whatever still waits then has no wake-up coming.
pub(crate) fn settle() {
    IS_SETTLING.set(true);
    rt::step();
    IS_SETTLING.set(false);
}

/// [`settle`], in an order that differs in each execution. The tasks that a model has spawned since
/// it last settled have yet to start, so they are the rivals.
pub(crate) fn race() {
    IS_RACING.set(true);
    settle();
    IS_RACING.set(false);
}

/// Spawns a rival that does not wait.
pub(crate) fn meanwhile(act: impl FnOnce() + Send + 'static) {
    rt::spawn(async { act() });
}

/// The output of a task that must have finished.
#[track_caller]
pub(crate) fn finished<T>(task: JoinHandle<T>) -> T {
    task.now_or_never().expect("a task still waits").expect("the task was not aborted")
}

/// Three schedules in four are PCT's: the task with the highest priority runs, and at a few random
/// steps it falls to the lowest. The rest are random.
struct Races {
    left: usize,
    random: fastrand::Rng,
    /// By task id.
    priorities: Vec<i64>,
    lowest: i64,
    preempt_at: [usize; PREEMPTIONS],
    /// How many steps of this execution had a choice of tasks.
    choices: usize,
    most_choices: usize,
}

impl Races {
    fn new(schedules: usize) -> Self {
        let (priorities, lowest, preempt_at, choices, most_choices) = Default::default();
        let random = fastrand::Rng::with_seed(seed());
        Self { left: schedules, random, priorities, lowest, preempt_at, choices, most_choices }
    }

    fn priority(&mut self, task: TaskId) -> &mut i64 {
        while self.priorities.len() <= task.into() {
            self.priorities.push(self.random.i64(0..));
        }
        &mut self.priorities[usize::from(task)]
    }

    fn choose(&mut self, tasks: &[TaskId], current: TaskId, is_yielding: bool) -> TaskId {
        self.choices += 1;
        let is_random = self.left.is_multiple_of(4);
        if is_random && self.random.u32(..MEAN_RUN) == 0 {
            self.priorities.clear();
        }
        if is_yielding || self.preempt_at.contains(&self.choices) {
            self.lowest -= 1;
            *self.priority(current) = self.lowest;
        }
        *tasks.iter().max_by_key(|task| *self.priority(**task)).expect("there is a choice")
    }
}

impl Scheduler for Races {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.left = self.left.checked_sub(1)?;
        self.most_choices = self.most_choices.max(std::mem::take(&mut self.choices));
        // Early steps are favoured, since rivals mostly meet soon after they start.
        self.preempt_at = self.preempt_at.map(|_| {
            let span = self.most_choices >> self.random.u32(..3);
            self.random.usize(..=span)
        });
        self.priorities.clear();
        Some(Schedule::new(seed()))
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let model = TaskId::from(0);
        let mut tasks: Vec<_> = runnable.iter().map(|task| task.id()).collect();
        if IS_SETTLING.get() {
            tasks.retain(|task| *task != model);
        }
        let current = current.unwrap_or(model);
        Some(match tasks[..] {
            [] => model,
            [only] => only,
            _ if IS_RACING.get() => self.choose(&tasks, current, is_yielding),
            _ if tasks.contains(&current) && !is_yielding => current,
            _ => *tasks.iter().find(|task| **task != current)?,
        })
    }

    fn next_u64(&mut self) -> u64 {
        self.random.u64(..)
    }
}
