//! The runtime on which one channel, server or layer runs its tasks.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;

use super::{Mutex, lock};

/// The runtime that built the channel, server or layer. If there was none, or it has ended, the next call's.
pub(crate) struct RuntimeHandle {
    runtime: Mutex<Option<Handle>>,
    is_set: AtomicBool,
}

/// A call's own runtime, for when a [`RuntimeHandle`] has none. A wake may come from any thread, so
/// it is taken beforehand.
pub(crate) struct FallbackRuntime(Option<Handle>);

impl FallbackRuntime {
    pub(crate) fn here() -> Self {
        Self(Handle::try_current().ok())
    }
}

// Relaxed, both: `is_set` only saves taking the lock.
impl RuntimeHandle {
    pub(crate) fn here() -> Self {
        let FallbackRuntime(runtime) = FallbackRuntime::here();
        Self { is_set: runtime.is_some().into(), runtime: Mutex::new(runtime) }
    }

    /// `None` if it has no living runtime, and this thread has none to offer.
    pub(crate) fn get(&self) -> Option<Handle> {
        self.or_else(&FallbackRuntime::here())
    }

    /// Takes this thread's runtime, if there has never been one.
    #[inline]
    pub(crate) fn adopt_current(&self) {
        if !self.is_set.load(Ordering::Relaxed) {
            self.get();
        }
    }

    /// With no runtime at all, `task` is dropped.
    pub(crate) fn spawn(
        &self,
        fallback: &FallbackRuntime,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        if let Some(runtime) = self.or_else(fallback) {
            runtime.spawn(task);
        }
    }

    fn or_else(&self, fallback: &FallbackRuntime) -> Option<Handle> {
        let mut runtime = lock(&self.runtime);
        if !runtime.as_ref().is_some_and(is_alive) {
            *runtime = fallback.0.clone().filter(is_alive);
            self.is_set.store(runtime.is_some(), Ordering::Relaxed);
        }
        runtime.clone()
    }
}

/// tokio cannot be asked whether a runtime has ended. One that has ended has no tasks, and
/// cancels a new one at once.
fn is_alive(runtime: &Handle) -> bool {
    if runtime.metrics().num_alive_tasks() > 0 {
        return true;
    }
    let probe = runtime.spawn(std::future::pending::<()>());
    let is_alive = !probe.is_finished();
    probe.abort();
    is_alive
}
