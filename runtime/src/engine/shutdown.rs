//! Stop: its phases, and the work that takes an engine through them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Engine, before};
use crate::rt::{self, FallbackRuntime, Latch, RuntimeHandle};

/// How long interceptors get to unwind after their call has ended.
pub(crate) const UNWINDING: Duration = Duration::from_secs(5);

/// Extra time for drivers to finish once `UNWINDING` has run out. Stop then gives up on the drivers
/// that nobody polls.
const LAST_POLL: Duration = Duration::from_millis(10);

/// The phases that follow running, in order.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// Updates, new calls and further attempts are refused.
    Draining,
    /// The grace has run out, and every call must end.
    Cut,
}

/// The phases that have been reached.
#[derive(Default)]
pub(crate) struct Shutdown([Latch; 2]);

impl Shutdown {
    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.0[phase as usize].is_set()
    }

    /// Waiting takes a lock that the lane's calls share.
    #[inline]
    pub(crate) fn reached(&self, phase: Phase) -> impl Future + Send {
        self.0[phase as usize].wait()
    }
}

impl Engine {
    /// Refuses updates and new calls. The generation stays, for calls already admitted.
    pub(crate) fn begin_stop(&self) {
        self.close_updates();
        self.gate.close();
        self.enter(Phase::Draining);
    }

    /// Refuses new calls at once. It gives the running calls, and then the carrier's `drain`, the
    /// grace. Dropping the future moves the rest of the stop to a task.
    pub(crate) fn stop(
        self: &Arc<Self>,
        grace: Duration,
        drain: impl Future<Output = ()> + Send + 'static,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = ()> {
        self.begin_stop();
        let engine = Arc::clone(self);
        let drained = async move {
            poll_fn(|cx| engine.gate.poll_drained(cx)).await;
            drain.await;
        };
        self.finish_stop(grace, drained, cut)
    }

    /// Like [`stop`](Self::stop), for a carrier that turns new calls away itself. The gate stays
    /// open during `drain`, for the requests that clients sent before they could hear of the stop.
    pub(crate) fn stop_after_drain(
        self: &Arc<Self>,
        grace: Duration,
        drain: impl Future<Output = ()> + Send + 'static,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = ()> {
        self.close_updates();
        let engine = Arc::clone(self);
        let drained = async move {
            drain.await;
            engine.begin_stop();
            poll_fn(|cx| engine.gate.poll_drained(cx)).await;
        };
        self.finish_stop(grace, drained, cut)
    }

    /// Gives `drained` the grace and cuts what is left. It then awaits the carrier's `cut` and the
    /// interceptors' unwinding.
    fn finish_stop(
        self: &Arc<Self>,
        grace: Duration,
        drained: impl Future<Output = ()> + Send + 'static,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = ()> {
        let (engine, cut_by) = (Arc::clone(self), rt::now().checked_add(grace));
        let stop = async move {
            let (shared, runtime) = (&engine.shared, &engine.shared.carrier.runtime);
            if before(cut_by, runtime, drained).await.is_none() {
                engine.begin_stop();
                tracing::debug!(calls = engine.in_flight(), "the grace ran out");
            }

            let now = rt::now();
            let unwind_by = *shared.cut_at.get_or_init(|| now) + UNWINDING + LAST_POLL;
            engine.enter(Phase::Cut);
            shared.drivers.close();
            cut.await;
            before(Some(unwind_by), runtime, poll_fn(|cx| shared.drivers.poll_drained(cx))).await;
        };
        let runtime = Arc::clone(&self.shared.carrier.runtime);
        SpawnOnDrop { rest: Some(Box::pin(stop)), runtime, fallback: FallbackRuntime::here() }
    }

    fn enter(&self, phase: Phase) {
        self.gate.values().for_each(|lane| lane.shutdown.0[phase as usize].set());
    }
}

/// A future that a task finishes if it is dropped.
struct SpawnOnDrop {
    rest: Option<BoxFuture<'static, ()>>,
    runtime: Arc<RuntimeHandle>,
    fallback: FallbackRuntime,
}

impl Future for SpawnOnDrop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.as_mut().poll(cx));
        }
        self.rest = None;
        Poll::Ready(())
    }
}

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take() {
            self.runtime.spawn(&self.fallback, rest);
        }
    }
}
