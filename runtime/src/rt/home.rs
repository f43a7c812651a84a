//! The runtime on which one channel, server or layer runs its tasks.

use tokio::runtime::Handle;

use super::{Mutex, lock};

/// The runtime that built its owner. If there was none, or it has ended, the next one to ask.
pub(crate) struct Home(Mutex<Option<Handle>>);

impl Home {
    pub(crate) fn here() -> Self {
        Self(Mutex::new(Handle::try_current().ok()))
    }

    /// `None` if it has no living runtime, and this thread has none to offer.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        let mut home = lock(&self.0);
        if !home.as_ref().is_some_and(is_alive) {
            *home = Handle::try_current().ok().filter(is_alive);
        }
        home.clone()
    }
}

/// tokio has no call for this. A runtime that has ended has no tasks, and cancels a new one at once.
fn is_alive(runtime: &Handle) -> bool {
    if runtime.metrics().num_alive_tasks() > 0 {
        return true;
    }
    let probe = runtime.spawn(std::future::pending::<()>());
    let is_alive = !probe.is_finished();
    probe.abort();
    is_alive
}
