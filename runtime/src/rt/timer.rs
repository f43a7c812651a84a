//! A timer that costs nothing until something has to wait for it.

use std::pin::Pin;
use std::task::Context;

use pin_project_lite::pin_project;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::RuntimeHandle;

pin_project! {
    #[derive(Default)]
    pub(crate) struct Timer {
        #[pin]
        sleep: Option<Sleep>,
    }
}

impl Timer {
    /// Whether `at` has come. If not, the task is woken when it does.
    pub(crate) fn poll(
        self: Pin<&mut Self>,
        at: Instant,
        runtime: &RuntimeHandle,
        cx: &mut Context<'_>,
    ) -> bool {
        let mut slot = self.project().sleep;
        let armed = slot.as_ref().get_ref().as_ref();
        // A runtime that ends fires its timers early, and they panic if they are polled again.
        if armed.is_none_or(|sleep| sleep.deadline() != at || sleep.is_elapsed()) {
            if Instant::now() >= at {
                return true;
            }
            let Some(runtime) = Handle::try_current().ok().or_else(|| runtime.get()) else {
                return false;
            };
            let _entered = Handle::try_current().is_err().then(|| runtime.enter());
            slot.set(Some(sleep_until(at)));
        }
        // Unconstrained, or a call that always spends its task's budget would outrun its deadline.
        slot.as_pin_mut()
            .is_some_and(|sleep| Pin::new(&mut unconstrained(sleep)).poll(cx).is_ready())
    }
}
