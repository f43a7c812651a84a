//! What a channel's calls share with its channel task. A call that finds a stream free takes no lock
//! here. Any other joins the queue, and the channel task answers it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use retune_core::cell::Cell;
use retune_core::lanes::Lanes;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::Settings;
use super::channel_task::ChannelTask;
use super::connection::Connector;
use super::link::{Connected, Link};
use super::picked_stream::PickedStream;
use super::queue::{Grant, Position, Queue, Waiter};
use super::resolve::Resolution;
use super::target::Source;
use crate::attempt::HoldUp;
use crate::balance::pick::{PickInfo, Picker};
use crate::balance::subchannel_states::{EndpointId, SubchannelStates};
use crate::engine::{Endpoints, ReplayBudget};
use crate::policy::EndpointReport;
use crate::rt::{Latch, Mutex, MutexGuard, RuntimeHandle, lock};
use crate::wire::status;

pub(super) struct Pool {
    pub(super) settings: Arc<Settings>,
    pub(super) replay: Arc<ReplayBudget>,
    pub(super) connector: Arc<Connector>,
    pub(super) tasks: TaskTracker,
    /// In the target's order. Only the channel task publishes it.
    pub(super) connected: Cell<Vec<Connected>>,
    picker: Picker,
    /// The channel task sets this when an endpoint would be dialled for a call. The next pick clears it
    /// and wakes the channel task. Relaxed: that wake orders the rest.
    pub(super) awaits_call: AtomicBool,
    /// Endpoints that picks have marked as crowded, each at most once, for the channel task to watch.
    pub(super) crowded: Mutex<Vec<EndpointId>>,
    state: Mutex<State>,
    pub(super) wake_task: Notify,
    /// No more calls will come.
    pub(super) closed: Latch,
    pub(super) runtime: Arc<RuntimeHandle>,
}

pub(super) struct State {
    pub(super) states: SubchannelStates,
    pub(super) queue: Queue,
    /// The target, while no channel task follows it: until the first call, and after its runtime ends.
    pub(super) unfollowed: Option<Resolution>,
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
            states: SubchannelStates::new(settings.pace(), settings.max_connections_per_endpoint),
            queue: Queue::default(),
            unfollowed: Some(Resolution::new(source, Arc::clone(&settings))),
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
            crowded: Mutex::default(),
            state: Mutex::new(state),
            wake_task: Notify::new(),
            closed: Latch::default(),
            runtime,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Tells the subchannel states something, and has the channel task act on it.
    pub(super) fn tell(&self, event: impl FnOnce(&mut SubchannelStates)) {
        event(&mut self.state().states);
        self.wake_task.notify_one();
    }

    /// Takes a stream that is free now, on a connection that `accepts`.
    #[inline]
    pub(super) fn pick(
        &self,
        pick_info: &PickInfo,
        accepts: impl Fn(&Link) -> bool,
    ) -> Option<PickedStream> {
        if self.awaits_call.load(Ordering::Relaxed) {
            self.awaits_call.store(false, Ordering::Relaxed);
            self.wake_task.notify_one();
        }
        let connected = self.connected.capture();
        let accepts_any = |endpoint: &Connected| endpoint.links.iter().any(|link| accepts(link));
        loop {
            let (endpoint, guard) =
                self.picker.pick(connected.get()?, pick_info, accepts_any, Instant::now)?;
            for link in endpoint.links.iter().filter(|link| accepts(link)) {
                if let Some(permit) = link.connection.try_acquire() {
                    return Some(PickedStream::new(link, permit, Some(guard)));
                }
            }
            guard.release(&endpoint.stats, || false);
            self.note_crowded(endpoint);
        }
    }

    #[cold]
    fn note_crowded(&self, endpoint: &Connected) {
        if !endpoint.is_crowded.swap(true, Ordering::Relaxed) {
            lock(&self.crowded).push(endpoint.id);
            self.wake_task.notify_one();
        }
    }

    /// Waits for a stream. Unless `waits_for_ready`, it fails once every endpoint has.
    pub(super) async fn wait_for_stream(
        self: Arc<Self>,
        pick_info: PickInfo,
        waits_for_ready: bool,
    ) -> Grant {
        loop {
            let (answer, answered) = oneshot::channel();
            let (position, unfollowed) = self.join(pick_info, waits_for_ready, answer)?;
            let _queued = Queued { pool: &self, position };
            match unfollowed {
                Some(resolution) => self.start(resolution),
                None => self.wake_task.notify_one(),
            }
            // No answer means that the channel task has ended, perhaps with its runtime.
            if let Ok(answer) = answered.await {
                return answer;
            }
        }
    }

    pub(super) fn hold_up(self: &Arc<Self>, checks_health: bool) -> HoldUp {
        Arc::new(CurrentHoldUp { pool: Arc::clone(self), checks_health })
    }

    /// Queues a call. If there is no channel task, the caller gets the target and must start one.
    fn join(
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
                state.states.hold_up(pick_info.checks_health)
            )));
        }
        let arrival = state.states.demand(Instant::now());
        let position = state.queue.join(Waiter { pick_info, waits_for_ready, arrival, answer });
        Ok((position, state.unfollowed.take()))
    }

    /// Starts a channel task at home. The caller's own runtime stands in for one that is just ending.
    fn start(self: &Arc<Self>, resolution: Resolution) {
        let is_alive = |runtime: &Handle| {
            let probe = runtime.spawn(std::future::pending::<()>());
            let is_alive = !probe.is_finished();
            probe.abort();
            is_alive
        };
        let runtime = self.runtime.get().into_iter().chain(Handle::try_current()).find(is_alive);
        let task = ChannelTask::new(Arc::clone(self), resolution);
        match runtime {
            Some(runtime) => _ = self.tasks.spawn_on(task.run(), &runtime),
            None => task.fail("a channel needs a tokio runtime, and none is running"),
        }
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
    fn check_health(&self, service: Option<&str>) {
        self.tell(|states| states.set_health_check(service.map(Arc::from)));
    }

    fn report(&self) -> Vec<EndpointReport> {
        self.state().states.report()
    }
}

struct CurrentHoldUp {
    pool: Arc<Pool>,
    checks_health: bool,
}

impl fmt::Display for CurrentHoldUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.pool.state().states.hold_up(self.checks_health);
        f.write_str(&text)
    }
}

/// Takes a call that gives up out of the queue.
struct Queued<'a> {
    pool: &'a Pool,
    position: Position,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let waiter = self.pool.state().queue.leave(self.position);
        // After the lock, since this wakes the call's task.
        drop(waiter);
    }
}

/// Held by a channel's handles together. When the last goes, connections close as their calls end.
pub(super) struct CloseOnDrop(pub(super) Arc<Pool>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.closed.set();
    }
}
