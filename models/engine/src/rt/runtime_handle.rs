//! Tasks are shuttle's, and a model waits for them all.

use shuttle::future::{JoinHandle, block_on};

use super::{Handle, SyncRefCell};

#[derive(Default)]
pub(crate) struct RuntimeHandle(SyncRefCell<Tasks>);

#[derive(Default)]
struct Tasks {
    running: Vec<JoinHandle<()>>,
    spawned: usize,
    /// So many spawns to come are dropped, as on a runtime that has ended.
    to_lose: usize,
}

pub(crate) struct FallbackRuntime;

impl FallbackRuntime {
    pub(crate) fn here() -> Self {
        Self
    }
}

impl RuntimeHandle {
    pub(crate) fn here() -> Self {
        Self::default()
    }

    pub(crate) fn adopt_current(&self) {}

    pub(crate) fn get(&self) -> Option<Handle> {
        Some(Handle)
    }

    pub(crate) fn spawn(
        &self,
        _: &FallbackRuntime,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut tasks = self.0.borrow_mut();
        if let Some(fewer) = tasks.to_lose.checked_sub(1) {
            tasks.to_lose = fewer;
            return drop(tasks);
        }
        tasks.spawned += 1;
        drop(tasks);
        let handle = shuttle::future::spawn(task);
        self.0.borrow_mut().running.push(handle);
    }

    pub(crate) fn lose_next_task(&self) {
        self.0.borrow_mut().to_lose += 1;
    }

    /// Waits for every task, and returns how many there were.
    pub(crate) fn join(&self) -> usize {
        let next = || self.0.borrow_mut().running.pop();
        while let Some(task) = next() {
            block_on(task).unwrap();
        }
        self.0.borrow_mut().spawned
    }
}
