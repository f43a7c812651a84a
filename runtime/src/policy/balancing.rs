//! How a channel chooses among its endpoints, as users set it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::picker::{Balancer, ByMetadata, Picker};
use super::routing::{EndpointOverride, HealthCheck, Labels, Routing, check_weight};
use super::{Policy, Rule};
use crate::error::{Error, positive, require};

/// What a policy says about the circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breaker {
    /// No breaker, whatever the builder was given.
    Off,
    /// This breaker.
    On(CircuitBreaker),
}

/// When to stop picking an endpoint. Each endpoint has its own breaker, which no retry or policy
/// update resets. If every breaker is open, calls go to all endpoints as if none were.
///
/// UNAVAILABLE, INTERNAL, UNKNOWN and DATA_LOSS are failures, and so is silence until the policy's
/// timeout. Any other reply is a success.
///
/// ```
/// use retune::{Channel, CircuitBreaker};
///
/// let channel = Channel::builder("127.0.0.1:50051,127.0.0.1:50052")
///     .circuit_breaker(CircuitBreaker { failures: 3, ..Default::default() })
///     .build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CircuitBreaker {
    /// This many failures in a row open the breaker. The default is 5.
    pub failures: u32,
    /// An open breaker lets one call through this often, and a success closes it. The default
    /// is 10 s.
    pub cool_down: Duration,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self { failures: 5, cool_down: Duration::from_secs(10) }
    }
}

impl CircuitBreaker {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        positive("circuit_breaker.failures", self.failures)?;
        positive("circuit_breaker.cool_down", self.cool_down)
    }
}

/// What a call's generation says to the transport. Where it says nothing, the builder's setting holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct PickOptions {
    pub(crate) balancer: Option<Balancer>,
    /// The application's picker, or the one behind `hash`.
    pub(crate) picker: Option<Arc<dyn Picker>>,
    pub(crate) routing: Option<Arc<Routing>>,
    pub(crate) breaker: Option<Breaker>,
    /// A request's own `WaitForReady` comes before this.
    pub(crate) wait_for_ready: Option<bool>,
    /// Pass over endpoints that report this service as unhealthy.
    pub(crate) health_check: Option<HealthCheck>,
}

impl PickOptions {
    /// What the empty policy says.
    pub(crate) const NONE: Self = Self {
        balancer: None,
        picker: None,
        routing: None,
        breaker: None,
        wait_for_ready: None,
        health_check: None,
    };

    /// What the top of `policy` says.
    pub(crate) fn top(policy: &Policy) -> Self {
        Self {
            balancer: policy.balancer,
            picker: picker(policy.hash.as_deref(), policy.picker.as_ref()),
            routing: policy.routing(),
            breaker: policy.breaker,
            wait_for_ready: policy.wait_for_ready,
            health_check: policy.health_check.as_deref().map(HealthCheck::of),
        }
    }

    /// Applies a rule over what wider scopes have said.
    pub(crate) fn narrow(&mut self, rule: &Rule) {
        self.wait_for_ready = rule.wait_for_ready.or(self.wait_for_ready);
        let picker = picker(rule.hash.as_deref(), rule.picker.as_ref());
        if picker.is_some() || rule.balancer.is_some() {
            (self.picker, self.balancer) = (picker, rule.balancer.or(self.balancer));
        }
    }

    /// The same without the application's code, for the channel to keep under its lock.
    pub(crate) fn without_picker(&self) -> Self {
        Self { picker: None, routing: self.routing.clone(), ..*self }
    }

    #[inline]
    pub(crate) fn routing(&self) -> &Routing {
        self.routing.as_deref().unwrap_or(Routing::NONE)
    }
}

fn picker(hash: Option<&str>, custom: Option<&Arc<dyn Picker>>) -> Option<Arc<dyn Picker>> {
    custom.cloned().or_else(|| Some(Arc::new(ByMetadata::new(hash?).ok()?)))
}

/// Checks one scope's `hash` and `picker`.
pub(super) fn validate_picker(hash: Option<&str>, has_picker: bool) -> Result<(), Error> {
    let Some(name) = hash else { return Ok(()) };
    require(!has_picker, "hash", "unset where `picker` is set", name)?;
    ByMetadata::new(name).map(drop)
}

impl Policy {
    pub(crate) fn routing(&self) -> Option<Arc<Routing>> {
        Routing::new(&self.endpoints, &self.prefer)
    }

    pub(crate) fn hashes(&self) -> bool {
        self.hash.is_some() || self.methods.values().any(|rule| rule.hash.is_some())
    }

    /// Whether some calls belong on particular endpoints.
    pub(crate) fn has_affinity(&self) -> bool {
        let has_picker =
            self.picker.is_some() || self.methods.values().any(|it| it.picker.is_some());
        has_picker || self.hashes() || !self.prefer.is_empty()
    }

    pub(super) fn validate_routing(&self) -> Result<(), Error> {
        validate_picker(self.hash.as_deref(), self.picker.is_some())?;
        self.endpoints.iter().try_for_each(|(address, endpoint)| {
            endpoint.weight.map_or(Ok(()), check_weight).map_err(|it| it.in_endpoint(address))
        })
    }
}

/// One address of a channel's target, as it stands now.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EndpointReport {
    /// What is dialled, such as `127.0.0.1:50051`.
    pub address: String,
    /// Whether it takes calls.
    pub state: EndpointState,
    /// Why it has failed, is unhealthy or is unverified.
    pub error: Option<String>,
    /// Its health check gives no verdict, so it takes calls only while no endpoint says SERVING.
    pub unverified: bool,
    /// Its connections that take new calls.
    pub connections: u32,
    /// Its open calls, apart from those that have been found idle.
    pub load: u32,
    /// Its last call failed or met silence, so [`Balancer::LeastLoaded`] sends it few.
    pub suspect: bool,
    /// The state of its circuit breaker.
    pub breaker: BreakerState,
    /// The failures in a row that its breaker has counted.
    pub failures: u32,
    /// The share of its recent calls that met silence or ended with any status but OK, from 0 to 1.
    pub failure_rate: f64,
    /// How long its recent calls have typically waited for their response's headers.
    pub latency: Option<Duration>,
    /// Its weight, from the policy or else the target. At 0 it is drained, unless all are.
    pub weight: f64,
    /// Its labels, from the policy and the target.
    pub labels: Labels,
}

impl EndpointReport {
    /// The report of an address that only the policy has.
    pub(crate) fn absent(
        address: &str,
        EndpointOverride { weight, labels }: &EndpointOverride,
    ) -> Self {
        Self {
            address: address.to_owned(),
            state: EndpointState::Absent,
            error: Some("the target has no such address".to_owned()),
            unverified: false,
            connections: 0,
            load: 0,
            suspect: false,
            breaker: BreakerState::Closed,
            failures: 0,
            failure_rate: 0.0,
            latency: None,
            weight: weight.unwrap_or(1.0),
            labels: labels.clone(),
        }
    }
}

// No field is ever NaN.
impl Eq for EndpointReport {}

/// Whether an endpoint takes calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndpointState {
    /// It has no connection, and the next call will dial it.
    Idle,
    /// It is being dialled, or has yet to answer its health check.
    Connecting,
    /// It takes calls.
    Ready,
    /// It is connected, but its health keeps calls away.
    Unhealthy,
    /// Its last dial failed.
    Failed,
    /// The policy names it, but the target does not have it now.
    Absent,
}

/// The state of one endpoint's [`CircuitBreaker`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BreakerState {
    /// It keeps no call away, as is always so where no breaker was ever set.
    Closed,
    /// Calls that have a breaker go elsewhere, apart from one trial in each cool-down.
    Open,
}
