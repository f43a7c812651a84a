//! What a channel's calls share with the channel task. A call that finds a stream free takes no
//! lock here. Any other joins the queue, which the channel task serves.

use std::sync::Arc;

use retune_core::cell::Cell;
use retune_core::lanes::Lanes;
use tonic::Status;

use super::Settings;
use super::connected::{ConnectedEndpoint, PooledConnection};
use super::connection::Connector;
use super::picked_stream::PickedStream;
use super::queue::{Grant, Occupancy, Position, Queue, Waiter};
use super::resolve::Resolution;
use super::target::Source;
use crate::balance::pick::{PickInfo, Picker};
use crate::balance::subchannel_states::{EndpointId, SubchannelStates};
use crate::engine::{Endpoints, ReplayBudget};
use crate::policy::{EndpointReport, Policy};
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
    /// The connected endpoints, in the target's order. Only the channel task publishes them.
    pub(super) connected: Cell<Vec<ConnectedEndpoint>>,
    picker: Picker,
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
            connected: Cell::new(Lanes::at_least(8), None),
            picker: Picker::default(),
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
    pub(super) fn pick_in_turn(&self, pick_info: &PickInfo) -> Option<PickedStream> {
        if self.occupancy.has_older_call(pick_info.checks_health) {
            return None;
        }
        self.pick(pick_info, |_| true)
    }

    /// Takes a stream that is free now, on a connection that `accepts`.
    #[inline]
    pub(super) fn pick(
        &self,
        pick_info: &PickInfo,
        accepts: impl Fn(&PooledConnection) -> bool,
    ) -> Option<PickedStream> {
        if self.awaits_call.load(Ordering::Relaxed) {
            self.awaits_call.store(false, Ordering::Relaxed);
            self.wake_task.notify_one();
        }
        let connected = self.connected.capture();
        let accepts_any = |endpoint: &ConnectedEndpoint| {
            endpoint.connections.iter().any(|pooled| accepts(pooled))
        };
        loop {
            let (endpoint, guard) =
                self.picker.pick(connected.get()?, pick_info, accepts_any, rt::now)?;
            for pooled in endpoint.connections.iter().filter(|pooled| accepts(pooled)) {
                if let Some(permit) = pooled.connection.try_acquire() {
                    return Some(PickedStream::new(pooled, permit, Some(guard)));
                }
            }
            guard.release(&endpoint.stats, || false);
            self.note_saturated(endpoint);
        }
    }

    #[cold]
    fn note_saturated(&self, endpoint: &ConnectedEndpoint) {
        if !endpoint.is_saturated.swap(true, Ordering::Relaxed) {
            lock(&self.saturated).push(endpoint.id);
            self.wake_task.notify_one();
        }
    }

    /// Queues a call. If there is no channel task, the caller gets the resolution and must start
    /// one.
    pub(super) fn join(
        &self,
        pick_info: PickInfo,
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
                state.states.wait_reason(pick_info.checks_health)
            )));
        }
        let arrival = state.states.demand(rt::now());
        let position = state.queue.join(Waiter { pick_info, waits_for_ready, arrival, answer });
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
    fn follow(&self, stable: &Policy, _candidate: Option<&Policy>) {
        let service = stable.health_check.as_deref();
        self.update_states(|states| states.set_health_check(service.map(Arc::from)));
    }

    fn report(&self) -> Vec<EndpointReport> {
        self.state().states.report()
    }
}

/// Held by a channel's handles together. When the last goes, connections close as their calls end.
pub(super) struct CloseOnDrop(pub(super) Arc<Pool>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.closed.set();
    }
}
