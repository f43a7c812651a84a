//! The target's backends, and the choice of one for each attempt.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use retune_core::cell::Cell;
use retune_core::lanes::Lanes;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::backend::Backend;
use super::connection::{Connection, Opener};
use super::lease::{Lease, Queued, Ready};
use super::target::{Endpoint, Source};
use super::{Settings, resolve};
use crate::engine::replay::ReplayBudget;
use crate::rt::Latch;
use crate::rt::lock;
use crate::wire::status;

pub(super) struct Pool {
    pub(super) settings: Settings,
    pub(super) replay: Arc<ReplayBudget>,
    /// The connections that take calls. Picks read this, and lock the table only if it is empty.
    ready: Cell<Vec<Ready>>,
    table: Mutex<Table>,
    changed: Notify,
    /// Asks for names to be looked up again.
    pub(super) refresh: Notify,
    /// No more calls will come.
    pub(super) retired: Latch,
    /// Calls in flight must end too.
    pub(super) cut: Latch,
    pub(super) tasks: TaskTracker,
    pub(super) opener: Arc<Opener>,
}

struct Table {
    /// The target, until the first call starts to follow it.
    source: Option<Source>,
    backends: Vec<(Arc<Backend>, State)>,
    /// Why there are no backends, once that is known.
    unresolved: Option<String>,
    next_id: u64,
    /// How often the last ready connection has been lost.
    outages: u64,
}

pub(super) enum State {
    /// It will dial when a call needs it, if not before.
    Idle,
    Dialling,
    Ready(Arc<Connection>),
    /// Its last dial failed for this reason. It stays so until one succeeds.
    Failed(String),
}

impl Pool {
    pub(super) fn new(source: Source, settings: Settings, replay: Arc<ReplayBudget>) -> Self {
        let table = Table {
            source: Some(source),
            backends: Vec::new(),
            unresolved: None,
            next_id: 0,
            outages: 0,
        };
        let tasks = TaskTracker::new();
        Self {
            opener: Opener::new(
                settings.http2,
                settings.keepalive,
                settings.connect_timeout,
                tasks.clone(),
            ),
            settings,
            replay,
            ready: Cell::new(Lanes::at_least(8), None),
            table: Mutex::new(table),
            changed: Notify::new(),
            refresh: Notify::new(),
            retired: Latch::default(),
            cut: Latch::default(),
            tasks,
        }
    }

    /// The less loaded of two random backends. It passes over `avoid`, then over open breakers,
    /// only while that leaves a choice.
    pub(super) fn pick(&self, avoid: Option<u64>) -> Option<Result<Lease, Queued>> {
        let ready = self.ready.capture();
        let is_open = |ready: &Ready| !ready.connection.is_retired();
        let is_well = |connection: &Ready| {
            is_open(connection) && connection.backend.breaker.as_ref().is_none_or(|it| it.allows())
        };
        let is_other = |connection: &Ready| Some(connection.backend.id) != avoid;
        let connection = match ready.get()?.as_slice() {
            [only] => Some(only).filter(|only| is_open(only)),
            all => choose(all, |it| is_other(it) && is_well(it))
                .or_else(|| choose(all, is_well))
                .or_else(|| choose(all, |it| is_other(it) && is_open(it)))
                .or_else(|| choose(all, is_open)),
        };
        connection.map(Lease::new)
    }

    /// Waits for a stream on some connection. Unless `wait_for_ready`, it fails as soon as every
    /// backend has.
    pub(super) async fn lease(
        self: Arc<Self>,
        avoid: Option<u64>,
        wait_for_ready: bool,
    ) -> Result<Lease, Status> {
        loop {
            let changed = self.changed.notified();
            if self.cut.is_set() {
                return Err(status::stopped());
            }
            if self.retired.is_set() {
                return Err(Status::unavailable(
                    "the runtime that this channel ran on has shut down",
                ));
            }
            match self.pick(avoid) {
                Some(Ok(lease)) => return Ok(lease),
                Some(Err(queued)) => tokio::select! {
                    biased;
                    Some(lease) = queued.wait() => return Ok(lease),
                    () = changed => {}
                },
                None => match self.demand() {
                    Some(reason) if !wait_for_ready => return Err(Status::unavailable(reason)),
                    _ => changed.await,
                },
            }
        }
    }

    /// Sets going whatever could yield a connection. If nothing can, returns why.
    fn demand(self: &Arc<Self>) -> Option<String> {
        let mut table = lock(&self.table);
        if let Some(source) = table.source.take() {
            let running = RetireOnDrop(Arc::clone(self));
            self.tasks.spawn(async move {
                let pool = &running.0;
                pool.retired.unless_set(resolve::follow(pool, source)).await
            });
        }
        if table.backends.is_empty() {
            return table.unresolved.clone();
        }
        table.dial_idle();
        let reasons = table.backends.iter().map(|(_, state)| match state {
            State::Failed(reason) => Some(reason.as_str()),
            _ => None,
        });
        let reasons: Vec<_> = reasons.collect::<Option<_>>()?;
        Some(reasons[..reasons.len().min(3)].join("; "))
    }

    /// Starts backends for new endpoints, and drains those of missing ones.
    pub(super) fn set_endpoints(
        self: &Arc<Self>,
        mut endpoints: HashSet<Endpoint>,
        if_none: String,
    ) {
        let mut table = lock(&self.table);
        table.unresolved = Some(if_none);
        table.backends.retain(|(backend, _)| {
            let stays = endpoints.remove(&backend.endpoint);
            if !stays {
                backend.removed.set();
            }
            stays
        });
        if !endpoints.is_empty() {
            // A lone backend waits for a call that needs it, and none would once others are ready.
            table.dial_idle();
        }
        for endpoint in endpoints {
            table.next_id += 1;
            let backend = Arc::new(Backend::new(table.next_id, endpoint, &self.settings));
            table.backends.push((Arc::clone(&backend), State::Dialling));
            let pool = Arc::clone(self);
            self.tasks.spawn(async move {
                let connected = backend.removed.unless_set(backend.keep_connected(&pool));
                pool.retired.unless_set(connected).await;
                // h2 closes a connection only when nothing here refers to it.
                pool.set_state(&backend, State::Idle);
            });
        }
        self.announce(table);
    }

    pub(super) fn resolution_failed(&self, reason: String) {
        lock(&self.table).unresolved = Some(reason);
        self.changed.notify_waiters();
    }

    pub(super) fn set_state(&self, backend: &Backend, state: State) {
        let mut table = lock(&self.table);
        table.set(backend, state);
        self.announce(table);
    }

    /// Records a failed dial, unless an outage began since `outages` was read: the calls that are
    /// waiting then deserve a fresh one. Returns whether it was recorded.
    pub(super) fn dial_failed(&self, backend: &Backend, reason: String, outages: u64) -> bool {
        let mut table = lock(&self.table);
        let is_current = table.outages == outages;
        if is_current {
            table.set(backend, State::Failed(reason));
            self.changed.notify_waiters();
        }
        is_current
    }

    pub(super) fn outages(&self) -> u64 {
        lock(&self.table).outages
    }

    pub(super) fn has_one_backend(&self) -> bool {
        lock(&self.table).backends.len() == 1
    }

    /// Publishes the ready connections, and wakes the calls that wait for one.
    fn announce(&self, mut table: MutexGuard<'_, Table>) {
        let ready = table.backends.iter().filter_map(|(backend, state)| match state {
            State::Ready(connection) => {
                Some(Ready { backend: Arc::clone(backend), connection: Arc::clone(connection) })
            }
            _ => None,
        });
        let ready: Vec<_> = ready.collect();
        if ready.is_empty() && self.ready.capture().get().is_some() {
            // In a rolling restart, the servers that failed earlier are back by the time the last
            // one goes. Calls must not fail on their old errors while their backoffs run out.
            table.outages += 1;
            for (_, state) in &mut table.backends {
                if let State::Failed(_) = state {
                    *state = State::Idle;
                }
            }
        }
        // This cell is never closed, so the publish cannot be refused.
        _ = self.ready.publish(Some(ready).filter(|ready| !ready.is_empty()));
        self.changed.notify_waiters();
    }

    pub(super) async fn cut(&self) {
        self.cut.set();
        self.opener.cut();
        self.retired.set();
        self.changed.notify_waiters();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Held by a channel's handles together, and by its resolver's task. If that task's runtime shuts
/// down, nothing will connect again, and calls from another runtime must not wait for it.
pub(super) struct RetireOnDrop(pub(super) Arc<Pool>);

impl Drop for RetireOnDrop {
    fn drop(&mut self) {
        self.0.retired.set();
        self.0.changed.notify_waiters();
    }
}

impl Table {
    fn dial_idle(&mut self) {
        for (backend, state) in &mut self.backends {
            if let State::Idle = state {
                *state = State::Dialling;
                backend.wanted.notify_one();
            }
        }
    }

    fn set(&mut self, backend: &Backend, new: State) {
        if let Some((_, state)) = self.backends.iter_mut().find(|(it, _)| it.id == backend.id) {
            *state = new;
        }
    }
}

/// Power of two choices among the connections that `is_eligible` accepts.
fn choose(all: &[Ready], is_eligible: impl Fn(&Ready) -> bool) -> Option<&Ready> {
    let start = fastrand::usize(..all.len());
    let first =
        (0..all.len()).map(|step| (start + step) % all.len()).find(|at| is_eligible(&all[*at]))?;
    let others = all.len() - 1;
    let start = fastrand::usize(..others);
    let second = (0..others)
        .map(|step| &all[(first + 1 + (start + step) % others) % all.len()])
        .find(|second| is_eligible(second));
    // Relaxed: the load only steers picks.
    let load = |connection: &&Ready| connection.backend.load.load(Ordering::Relaxed);
    [&all[first]].into_iter().chain(second).min_by_key(load)
}
