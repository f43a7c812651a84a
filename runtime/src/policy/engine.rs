//! What one channel, server or layer shares between its calls: the cell, the stop gate and the
//! state that outlives generations.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use retune_core::cell::{Capture, Cell, Refused};
use retune_core::gate::{Gate, Pass};
use retune_core::lanes::Lanes;
use retune_core::throttle::Tokens;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::Policy;
use super::sealed::Side;
use crate::engine::replay::ReplayBudget;
use crate::interceptor::Erased;
use crate::methods::{Methods, Traits};
use crate::rt::Latch;
use crate::rt::lock;
use crate::telemetry::Telemetry;
use crate::{Error, Retry};

/// How long interceptors get to unwind after their call has ended.
pub(crate) const UNWINDING: Duration = Duration::from_secs(5);

/// What every builder collects for the policy code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    pub(crate) policy: Policy,
    pub(crate) methods: Methods,
    pub(crate) telemetry: Option<Telemetry>,
}

/// What an engine must know about the transport below it. The default is someone else's.
#[derive(Default)]
pub(crate) struct Below {
    /// The transport fails every call that it carries when stop cuts it.
    pub(crate) ends_calls_at_cut: bool,
    /// The bound on outstanding one-way calls, if the transport can make them.
    pub(crate) one_way_calls: Option<usize>,
    pub(crate) replay: Arc<ReplayBudget>,
    /// The target's name in telemetry.
    pub(crate) target: Arc<str>,
}

pub(crate) struct Engine {
    cell: Cell<Generation>,
    gate: Gate<Lane>,
    pub(crate) shared: Arc<Shared>,
    /// Every generation with a value that may still be alive. Only updates and `retired` lock it.
    published: Mutex<Vec<(u64, Weak<()>)>>,
}

/// A validated policy that is not empty.
struct Generation {
    policy: Policy,
    /// Declared last, so that it outlives the interceptors.
    alive: Arc<()>,
}

/// Fixed at build time, or owned by the channel as a whole.
pub(crate) struct Shared {
    pub(crate) side: Side,
    pub(crate) methods: Methods,
    pub(crate) telemetry: Option<Telemetry>,
    pub(crate) target: Arc<str>,
    pub(crate) ends_calls_at_cut: bool,
    pub(crate) one_way: Option<Arc<Semaphore>>,
    pub(crate) replay: Arc<ReplayBudget>,
    pub(crate) tokens: Tokens,
    pub(crate) cut_at: OnceLock<Instant>,
}

/// What a call reaches through its pass. Each lane has its own, so that threads do not contend.
pub(crate) struct Lane {
    shared: Arc<Shared>,
    /// Even the empty policy must look at each call, for telemetry or one-way methods.
    inspects_every_call: bool,
    pub(crate) stopping: Latch,
    pub(crate) cut: Latch,
    /// Calls whose interceptors may still have to unwind.
    pub(crate) pipelines: TaskTracker,
    pub(crate) tasks: TaskTracker,
}

impl Engine {
    pub(crate) fn new(side: Side, setup: Setup, below: Below) -> Result<Arc<Self>, Error> {
        let Setup { policy, methods, telemetry } = setup;
        let one_way = below.one_way_calls.filter(|_| methods.has_one_way());
        let shared = Arc::new(Shared {
            side,
            methods,
            telemetry,
            target: below.target,
            ends_calls_at_cut: below.ends_calls_at_cut,
            one_way: one_way.map(|calls| Arc::new(Semaphore::new(calls))),
            replay: below.replay,
            tokens: Tokens::full(),
            cut_at: OnceLock::new(),
        });
        let first = Generation::new(policy, &shared)?;
        // Twice the cores, since threads take lanes in turn and not all of them make calls.
        let lanes =
            Lanes::at_least(2 * std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Arc::new(Self {
            published: Mutex::new(first.iter().map(|first| (1, first.watch())).collect()),
            cell: Cell::new(lanes, first),
            gate: Gate::new(lanes, || Lane::new(&shared)),
            shared,
        }))
    }

    /// Admits a call and captures its generation: the call's one read of the cell.
    #[inline]
    pub(crate) fn admit(&self) -> Option<Ticket> {
        let pass = self.gate.enter()?;
        Some(Ticket { generation: self.cell.capture(), pass })
    }

    pub(crate) fn generation(&self) -> u64 {
        self.cell.capture().number()
    }

    pub(crate) fn current(&self) -> (u64, Policy) {
        let current = self.cell.capture();
        (current.number(), current.get().map(|now| now.policy.clone()).unwrap_or_default())
    }

    /// Publishes `policy` as the successor of generation `base`. Returns `None` if another
    /// update got there first.
    pub(crate) fn publish(&self, base: u64, policy: Policy) -> Result<Option<u64>, Error> {
        if self.is_stopped() {
            return Err(Error::Stopped);
        }
        let candidate = Generation::new(policy, &self.shared)?;
        let watch = candidate.as_ref().map(Generation::watch);
        let number = match self.cell.publish_if(base, candidate) {
            Ok(number) => number,
            Err(Refused::Superseded) => return Ok(None),
            Err(Refused::Closed) => return Err(Error::Stopped),
        };
        let mut published = lock(&self.published);
        published.retain(|(_, alive)| alive.strong_count() > 0);
        published.extend(watch.map(|alive| (number, alive)));
        Ok(Some(number))
    }

    pub(crate) fn retired(&self) -> Vec<u64> {
        let current = self.generation();
        let mut held: Vec<_> = lock(&self.published)
            .iter()
            .filter(|(number, alive)| *number < current && alive.strong_count() > 0)
            .map(|(number, _)| *number)
            .collect();
        held.sort_unstable();
        held
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.gate.in_flight()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.cell.is_closed()
    }

    /// Refuses updates and new calls. The generation stays, for calls already admitted.
    pub(crate) fn begin_stop(&self) {
        self.cell.close();
        self.gate.close();
        self.gate.values().for_each(|lane| lane.stopping.set());
    }

    /// Gives calls and the transport's `drain` the grace, cuts what is left, then awaits the
    /// transport's `cut` and the interceptors' unwinding.
    pub(crate) async fn stop(
        &self,
        grace: Duration,
        drain: impl Future<Output = ()>,
        cut: impl Future<Output = ()>,
    ) {
        self.begin_stop();
        let drained = async {
            poll_fn(|cx| self.gate.poll_drained(cx)).await;
            drain.await;
        };
        if timeout(grace, drained).await.is_err() {
            tracing::debug!(calls = self.in_flight(), "the grace ran out");
        }

        let cut_at = *self.shared.cut_at.get_or_init(Instant::now);
        self.gate.values().for_each(|lane| lane.cut.set());
        cut.await;
        for lane in self.gate.values() {
            lane.pipelines.close();
            lane.tasks.close();
            // A caller may never poll its call again. Our own tasks end by this time unaided.
            _ = timeout_at(cut_at + UNWINDING, lane.pipelines.wait()).await;
            lane.tasks.wait().await;
        }
    }
}

impl Generation {
    /// The only way to a publishable value. The empty policy needs none.
    fn new(policy: Policy, shared: &Shared) -> Result<Option<Self>, Error> {
        policy.validate()?;
        if policy.retry.is_enabled() && shared.methods.is_empty() {
            return Err(Error::RetryNeedsMethods);
        }
        Ok((!policy.is_empty()).then(|| Self { policy, alive: Arc::new(()) }))
    }

    fn watch(&self) -> Weak<()> {
        Arc::downgrade(&self.alive)
    }
}

impl Lane {
    fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            inspects_every_call: shared.telemetry.is_some() || shared.one_way.is_some(),
            stopping: Latch::default(),
            cut: Latch::default(),
            pipelines: TaskTracker::new(),
            tasks: TaskTracker::new(),
        }
    }
}

/// An admitted call's generation, and its place in the in-flight count.
pub(crate) struct Ticket {
    /// Declared first, so that a drained gate means released generations.
    generation: Capture<Generation>,
    pass: Pass<Lane>,
}

impl Ticket {
    /// Whether nothing but the call's own deadline can need attention.
    #[inline]
    pub(crate) fn is_bare(&self) -> bool {
        self.generation.get().is_none() && !self.pass.inspects_every_call
    }

    pub(crate) fn number(&self) -> u64 {
        self.generation.number()
    }

    #[inline]
    pub(crate) fn chain(&self) -> &[Arc<dyn Erased>] {
        self.generation.get().map_or(&[], |generation| generation.policy.interceptors.stages())
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.generation.get()?.policy.timeout
    }

    /// The retry policy, if it could give this method a second attempt.
    pub(crate) fn retry_for(&self, method: Traits) -> Option<&Retry> {
        let retry = &self.generation.get()?.policy.retry;
        (method.is_retryable() && retry.limits().0 > 1).then_some(retry)
    }

    /// Whether interceptors or telemetry must see the call end.
    pub(crate) fn is_watched(&self) -> bool {
        !self.chain().is_empty() || self.shared().telemetry.is_some()
    }

    #[inline]
    pub(crate) fn lane(&self) -> &Lane {
        &self.pass
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.pass.shared
    }
}
