//! What ends a connection's calls from outside: the cut, or a policy with `end_older_calls`.

use std::pin::pin;

use futures_util::future::select;
use tonic::Status;

use crate::engine::OlderCalls;
use crate::rt::{Notify, RuntimeHandle, SetOnce};

#[derive(Default)]
pub(super) struct Interrupts {
    /// Once this is set, every call must end with that status.
    cut: SetOnce<Status>,
    /// A call that waits registers only here, for both causes.
    changed: Notify,
}

impl Interrupts {
    pub(super) fn cut(&self, status: Status) {
        _ = self.cut.set(status);
        self.changed.notify_waiters();
    }

    /// The connection's task runs this for as long as it lives.
    pub(super) async fn follow(&self, older_calls: &OlderCalls) {
        older_calls.relay_to(&self.changed).await;
    }

    /// Returns when a call of `generation` must end, with its status.
    pub(super) async fn wait(
        &self,
        generation: u64,
        older_calls: Option<&OlderCalls>,
        runtime: &RuntimeHandle,
    ) -> Status {
        let older_calls = loop {
            let changed = self.changed.notified();
            if let Some(status) = self.cut.get() {
                return status.clone();
            }
            match older_calls.filter(|it| it.may_cover(generation)) {
                Some(older_calls) => break older_calls,
                None => changed.await,
            }
        };
        // Boxed, so that other calls' tasks keep no room for its timer.
        Box::pin(async move {
            let cut = pin!(async { self.cut.wait().await.clone() });
            // `tokio::select!` would poll neither, once the handler has spent the task's budget.
            select(cut, pin!(older_calls.expired(generation, runtime))).await.factor_first().0
        })
        .await
    }
}
