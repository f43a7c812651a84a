//! tokio's tasks and task tracker, on shuttle. The runtime never ends, and a task's panic fails the
//! model.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio_util::task::task_tracker as real;

use super::step;
use super::stepped::{StepOnDrop, Stepped, stepped};

thread_local!(static RUNNING: Cell<usize> = const { Cell::new(0) });

pub(super) fn reset() {
    RUNNING.set(0);
}

/// How many of the tasks that [`spawn`] started have neither returned nor been dropped.
pub(crate) fn running_tasks() -> usize {
    RUNNING.get()
}

struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(RUNNING.get() - 1);
    }
}

pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    RUNNING.set(RUNNING.get() + 1);
    let (running, task) = (Running, Box::pin(task));
    JoinHandle(shuttle::future::spawn(async move {
        let _running = running;
        task.await
    }))
}

pub(crate) struct Handle;

impl Handle {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn try_current() -> Result<Self, Infallible> {
        Ok(Self)
    }
}

pub(crate) struct JoinHandle<T>(shuttle::future::JoinHandle<T>);

#[derive(Debug, thiserror::Error)]
#[error("task was cancelled")]
pub(crate) struct JoinError;

impl JoinError {
    pub(crate) fn is_panic(&self) -> bool {
        false
    }
}

impl<T> JoinHandle<T> {
    pub(crate) fn is_finished(&self) -> bool {
        step();
        self.0.is_finished()
    }

    pub(crate) fn abort(&self) {
        if !std::thread::panicking() {
            self.0.abort();
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        step();
        Pin::new(&mut self.0).poll(cx).map_err(|_| JoinError)
    }
}

pub(crate) struct AbortOnDropHandle<T>(JoinHandle<T>);

impl<T> AbortOnDropHandle<T> {
    pub(crate) fn new(task: JoinHandle<T>) -> Self {
        Self(task)
    }
}

impl<T> Future for AbortOnDropHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<T> Drop for AbortOnDropHandle<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) type TaskTracker = Stepped<real::TaskTracker>;

pub(crate) struct TaskTrackerToken(StepOnDrop, real::TaskTrackerToken);

impl TaskTracker {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn token(&self) -> TaskTrackerToken {
        let token = real::TaskTracker::token(self);
        TaskTrackerToken(StepOnDrop, token)
    }

    pub(crate) fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (token, task) = (self.token(), Box::pin(task));
        spawn(async move {
            let _token = token;
            task.await
        })
    }

    pub(crate) fn spawn_on<F>(&self, task: F, _: &Handle) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.spawn(task)
    }

    pub(crate) fn wait(&self) -> Stepped<real::TaskTrackerWaitFuture<'_>> {
        stepped(real::TaskTracker::wait(self))
    }
}
