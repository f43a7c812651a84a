//! What a channel's calls share with the channel task. A call that finds a stream free takes no
//! lock here. Any other joins the queue, which the channel task serves.

use std::sync::Arc;

use tonic::Status;

use super::Settings;
use super::connected::{PooledConnection, PooledEndpoint};
use super::connection::Connector;
use super::picked_stream::PickedStream;
use super::queue::{Grant, Occupancy, Position, Queue, Waiter};
use super::resolve::Resolution;
use super::routes::RouteCell;
use super::target::Source;
use crate::balance::pick::{PickInfo, Picked};
use crate::balance::subchannel_states::{EndpointId, SubchannelStates};
use crate::engine::{Endpoints, ReplayBudget};
use crate::policy::{EndpointReport, PickOptions, Policy};
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::{
    self, Latch, Mutex, MutexGuard, Notify, RuntimeHandle, TaskTracker, lock, oneshot,
};
use crate::wire::status;

pub(super) struct Pool {
    pub(super) settings: Arc<Settings>,
    pub(super) replay: Arc<ReplayBudget>,
    pub(super) connector: Arc<Connector>,
    pub(super) tasks: TaskTracker,
    pub(super) routes: RouteCell,
    /// The channel task sets this when a call would cause a dial. The next pick clears it and wakes
    /// that task. Relaxed: the wake orders the rest.
    pub(super) awaits_call: AtomicBool,
    /// Endpoints that picks have found saturated, each at most once, for the channel task to watch.
    pub(super) saturated: Mutex<Vec<EndpointId>>,
    state: Mutex<State>,
    occupancy: Arc<Occupancy>,
    pub(super) wake_task: Notify,
    /// No more calls will come.
    pub(super) closed: Latch,
    pub(super) runtime: Arc<RuntimeHandle>,
}

pub(super) struct State {
    pub(super) states: SubchannelStates,
    pub(super) queue: Queue,
    /// What the top of the stable policy says, for reports and for connecting with no call.
    pub(super) stable: PickOptions,
    /// Some calls belong on particular endpoints.
    pub(super) has_affinity: bool,
    /// The target's resolution while there is no channel task to own it: until the first call, and
    /// after the task's runtime has ended.
    pub(super) unowned_resolution: Option<Resolution>,
}

impl Pool {
    pub(super) fn new(
        source: Source,
        settings: Settings,
        replay: Arc<ReplayBudget>,
        runtime: Arc<RuntimeHandle>,
    ) -> Self {
        let (settings, tasks) = (Arc::new(settings), TaskTracker::new());
        let Settings { http2, keepalive, connect_timeout, max_unread_bytes, .. } = *settings;
        let state = State {
            states: SubchannelStates::new(
                settings.redial_policy(),
                settings.max_connections_per_endpoint,
            ),
            queue: Queue::default(),
            stable: PickOptions::NONE,
            has_affinity: false,
            unowned_resolution: Some(Resolution::new(source, Arc::clone(&settings))),
        };
        Self {
            settings,
            replay,
            connector: Connector::new(
                http2,
                keepalive,
                connect_timeout,
                max_unread_bytes,
                tasks.clone(),
            ),
            tasks,
            routes: RouteCell::new(),
            awaits_call: AtomicBool::new(false),
            saturated: Mutex::default(),
            occupancy: state.queue.occupancy(),
            state: Mutex::new(state),
            wake_task: Notify::new(),
            closed: Latch::default(),
            runtime,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Applies an event to the subchannel states, and wakes the channel task to act on it.
    pub(super) fn update_states(&self, event: impl FnOnce(&mut SubchannelStates)) {
        event(&mut self.state().states);
        self.wake_task.notify_one();
    }

    /// Takes a stream for a new call, unless an older one is waiting for it. A stream shows as free
    /// a moment before the channel task serves the queue.
    #[inline]
    pub(super) fn pick_in_turn(&self, pick_info: &PickInfo<'_>) -> Picked<PickedStream> {
        if self.occupancy.has_older_call(pick_info) {
            return Ok(None);
        }
        self.pick(pick_info, |_| true)
    }

    /// Takes a stream that is free now, on a connection that `accepts`.
    #[inline]
    pub(super) fn pick(
        &self,
        pick_info: &PickInfo<'_>,
        accepts: impl Fn(&PooledConnection) -> bool,
    ) -> Picked<PickedStream> {
        self.pick_or_keep(pick_info, accepts, &mut None)
    }

    /// Lets a call's picker choose, now that the queue has `granted` the call a stream. The call
    /// holds that stream meanwhile, so that no later call can take its turn.
    #[cold]
    pub(super) fn pick_again(
        &self,
        pick_info: &PickInfo<'_>,
        granted: PickedStream,
    ) -> Picked<PickedStream> {
        self.pick_or_keep(pick_info, |_| true, &mut Some(granted))
    }

    #[inline(always)]
    fn pick_or_keep(
        &self,
        pick_info: &PickInfo<'_>,
        accepts: impl Fn(&PooledConnection) -> bool,
        granted: &mut Option<PickedStream>,
    ) -> Picked<PickedStream> {
        if self.awaits_call.load(Ordering::Relaxed) {
            self.awaits_call.store(false, Ordering::Relaxed);
            self.wake_task.notify_one();
        }
        let routes = self.routes.capture(pick_info.routing);
        let Some(routes) = routes.get() else { return Ok(None) };
        let accepts_any =
            |endpoint: &PooledEndpoint| endpoint.connections.iter().any(|pooled| accepts(pooled));
        let is_granted = |endpoint: &PooledEndpoint| {
            granted.as_ref().is_some_and(|it| Arc::ptr_eq(&it.pooled().stats, &endpoint.stats))
        };
        let has_capacity =
            |endpoint: &PooledEndpoint| endpoint.has_capacity() || is_granted(endpoint);
        while let Some((endpoint, guard)) =
            routes.pick(pick_info, accepts_any, has_capacity, rt::now)?
        {
            if is_granted(endpoint) {
                guard.release(&endpoint.stats, || false);
                return Ok(granted.take());
            }
            for pooled in endpoint.connections.iter().filter(|pooled| accepts(pooled)) {
                if let Some(permit) = pooled.connection.try_acquire() {
                    return Ok(Some(PickedStream::new(pooled, permit, Some(guard))));
                }
            }
            guard.release(&endpoint.stats, || false);
            self.note_saturated(endpoint);
        }
        Ok(None)
    }

    #[cold]
    fn note_saturated(&self, endpoint: &PooledEndpoint) {
        if !endpoint.is_saturated.swap(true, Ordering::Relaxed) {
            lock(&self.saturated).push(endpoint.id);
            self.wake_task.notify_one();
        }
    }

    /// Queues a call. If there is no channel task, the caller gets the resolution and must start
    /// one.
    pub(super) fn join(
        &self,
        options: PickOptions,
        tried: u64,
        waits_for_ready: bool,
        answer: oneshot::Sender<Grant>,
    ) -> Result<(Position, Option<Resolution>), Status> {
        let mut state = self.state();
        if self.closed.is_set() {
            return Err(status::stopped());
        }
        let limit = self.settings.max_waiting_calls;
        if state.queue.len() >= limit as usize {
            return Err(Status::resource_exhausted(format!(
                "`max_waiting_calls` ({limit}) are already {}",
                state.states.wait_reason(&options)
            )));
        }
        let arrival = state.states.demand(rt::now());
        let position =
            state.queue.join(Waiter { options, tried, waits_for_ready, arrival, answer });
        Ok((position, state.unowned_resolution.take()))
    }

    /// Closes every connection now, and waits for the tasks to end.
    pub(super) async fn cut(&self) {
        self.closed.set();
        self.connector.cut();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Endpoints for Pool {
    fn follow(&self, stable: &Policy, candidate: Option<&Policy>) {
        let policies = [stable].into_iter().chain(candidate);
        self.routes.follow(policies.clone());
        let options = PickOptions::top(stable).without_picker();
        let mut state = self.state();
        state.stable = options;
        state.has_affinity = policies.clone().any(Policy::has_affinity);
        state.states.watch(policies.filter_map(|policy| policy.health_check.as_deref()));
        drop(state);
        self.wake_task.notify_one();
    }

    fn report(&self) -> Vec<EndpointReport> {
        let state = self.state();
        state.states.report(&state.stable)
    }
}

/// Held by a channel's handles together. When the last goes, connections close as their calls end.
pub(super) struct CloseOnDrop(pub(super) Arc<Pool>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.closed.set();
    }
}
