//! What one channel, server or layer shares between its calls: the cell, the stop gate and the
//! state that outlives generations.

pub(crate) mod arm;
mod control;
mod counts;
mod generation;
mod handles;
mod latency;
pub(crate) mod limits;
pub(crate) mod method_names;
mod older_calls;
mod plan;
mod publish;
mod readers;
mod record;
mod replay;
mod report;
mod roll_out;
pub(crate) mod rollout;
mod shutdown;
pub(crate) mod statistics;
mod ticket;
mod timeouts;
mod waiting;

use std::sync::{Arc, Weak};

use retune_core::cell::Cell;
use retune_core::gate::Gate;
use retune_core::lanes::Lanes;
use retune_core::throttle::{HedgeTokens, Tokens};

pub use self::control::{Control, ServerControl, Snapshot};
use self::counts::SourceCounts;
#[cfg(feature = "config")]
pub(crate) use self::counts::SourceEntry;
use self::generation::Generation;
pub use self::handles::{Subscription, WeakControl};
pub(crate) use self::older_calls::OlderCalls;
use self::publish::Updates;
use self::readers::Readers;
pub use self::record::CallRecord;
pub(crate) use self::record::EndpointName;
pub(crate) use self::replay::{Charge, PER_CALL, ReplayBudget};
pub use self::report::{Report, ScopeReport, TransportReport};
#[cfg(feature = "config")]
pub(crate) use self::report::{describe_breaker, top_as_rule};
pub use self::roll_out::PendingVerdict;
use self::shutdown::Shutdown;
pub(crate) use self::shutdown::{Phase, UNWINDING};
pub(crate) use self::ticket::{Admitted, Ticket};
pub(crate) use self::waiting::before;
use crate::error::Error;
use crate::interceptor::Side;
use crate::policy::{EndpointReport, Methods, Policy};
use crate::rt::{self, Instant, Mutex, OnceLock, RuntimeHandle, watch};

pub(crate) struct Engine {
    cell: Cell<Generation>,
    gate: Gate<Lane>,
    pub(crate) shared: Arc<Shared>,
    /// Only updates, reports and stop lock it.
    updates: Mutex<Updates>,
    /// The latest generation's number, or `None` once stop has begun.
    latest: watch::Sender<Option<u64>>,
    /// Weak, since it holds interceptors, and is of no use once no source or group is left.
    #[cfg(feature = "config")]
    document_state: Mutex<Option<Weak<dyn std::any::Any + Send + Sync>>>,
}

/// What calls read that is in no generation: it is fixed at build time, or owned by the channel
/// or server as a whole.
pub(crate) struct Shared {
    pub(crate) side: Side,
    pub(crate) methods: Methods,
    pub(crate) carrier: CarrierInfo,
    pub(crate) retry_tokens: Tokens,
    pub(crate) hedge_tokens: HedgeTokens,
    /// Counts the calls that have a driver, which stop waits for even after the cut.
    pub(crate) drivers: Gate<()>,
    /// When the grace of a stop ran out.
    pub(crate) cut_at: OnceLock<Instant>,
    pub(crate) readers: Readers,
    pub(crate) older_calls: Arc<OlderCalls>,
    #[cfg_attr(not(any(feature = "opentelemetry", feature = "config")), allow(dead_code))]
    pub(crate) sources: Arc<SourceCounts>,
}

/// What an engine shares with its carrier. The default is for someone else's transport.
pub(crate) struct CarrierInfo {
    pub(crate) runtime: Arc<RuntimeHandle>,
    /// It is our own transport, which fails every call that it has when stop cuts it.
    pub(crate) is_own: bool,
    /// It is our own server, and asks no client for a certificate.
    pub(crate) lacks_client_certificates: bool,
    /// The builder's telemetry has a meter.
    pub(crate) has_meter: bool,
    pub(crate) replay: Arc<ReplayBudget>,
    /// The target's name in telemetry.
    pub(crate) target: Arc<str>,
    /// Weak, so that a `Control` keeps no connection open.
    pub(crate) endpoints: Option<Weak<dyn Endpoints>>,
    /// Reads what a server's connections hold.
    pub(crate) report: Option<Box<dyn Fn() -> TransportReport + Send + Sync>>,
}

impl Default for CarrierInfo {
    fn default() -> Self {
        let (has_meter, is_own, lacks_client_certificates, replay, target, endpoints, report) =
            Default::default();
        Self {
            runtime: Arc::new(RuntimeHandle::here()),
            is_own,
            has_meter,
            lacks_client_certificates,
            replay,
            target,
            endpoints,
            report,
        }
    }
}

/// A channel's endpoints, as far as updates and reports concern them.
pub(crate) trait Endpoints: Send + Sync {
    /// Follows the policies that calls can get from now on. It runs before they are published.
    fn follow(&self, stable: &Policy, candidate: Option<&Policy>);
    fn report(&self) -> Vec<EndpointReport>;
}

/// What a call reaches through its pass. Each lane has its own, so that threads do not contend.
pub(crate) struct Lane {
    shared: Arc<Shared>,
    pub(crate) shutdown: Shutdown,
    pub(crate) runtime: Arc<LaneRuntime>,
}

/// A lane's own reference to the runtime, so that cloning it contends with no other lane.
#[repr(align(128))]
pub(crate) struct LaneRuntime(pub(crate) Arc<RuntimeHandle>);

impl Engine {
    pub(crate) fn new(
        side: Side,
        policy: Policy,
        methods: Methods,
        carrier: CarrierInfo,
    ) -> Result<Arc<Self>, Error> {
        let lanes = Lanes::at_least(rt::lanes());
        let shared = Arc::new(Shared {
            side,
            methods,
            carrier,
            retry_tokens: Tokens::full(),
            hedge_tokens: HedgeTokens::full(),
            drivers: Gate::new(lanes, || ()),
            cut_at: OnceLock::new(),
            readers: Readers::default(),
            older_calls: Arc::default(),
            sources: Arc::default(),
        });
        let lane = || Lane {
            shared: Arc::clone(&shared),
            shutdown: Shutdown::default(),
            runtime: Arc::new(LaneRuntime(Arc::clone(&shared.carrier.runtime))),
        };
        let policy = shared.validate(policy)?;
        shared.warn_of_idle_retries(&policy);
        let mut updates = Updates::default();
        Ok(Arc::new(Self {
            cell: Cell::new(lanes, updates.only(1, policy, &shared)),
            gate: Gate::new(lanes, lane),
            updates: Mutex::new(updates),
            latest: watch::Sender::new(Some(1)),
            #[cfg(feature = "config")]
            document_state: Mutex::new(None),
            shared,
        }))
    }

    pub(crate) fn generation(&self) -> u64 {
        self.capture().number()
    }

    /// The one `T` that all of this engine's sources and groups share.
    #[cfg(feature = "config")]
    pub(crate) fn document_state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut slot = rt::lock(&self.document_state);
        let living = slot.as_ref().and_then(|state| state.upgrade()?.downcast().ok());
        let state: Arc<T> = living.unwrap_or_default();
        *slot = Some(Arc::<T>::downgrade(&state));
        state
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.gate.in_flight()
    }
}

impl Shared {
    fn endpoints(&self) -> Option<Arc<dyn Endpoints>> {
        self.carrier.endpoints.as_ref()?.upgrade()
    }
}
