//! How a channel chooses among its endpoints, as users set it.

use std::time::Duration;

use serde::Serialize;

use super::{Policy, Rule};
use crate::error::{Error, positive};

/// How each attempt picks an endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Balancer {
    /// The less loaded of two random endpoints. Failures and silences count as load, until the
    /// endpoint answers again. Idle streams do not.
    #[default]
    LeastLoaded,
    /// Each endpoint in turn.
    RoundRobin,
    /// The first endpoint of the target that is usable.
    PickFirst,
}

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
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PickOptions {
    pub(crate) balancer: Option<Balancer>,
    pub(crate) breaker: Option<Breaker>,
    /// A request's own `WaitForReady` comes before this.
    pub(crate) wait_for_ready: Option<bool>,
    /// Pass over endpoints that their health service reports as unhealthy.
    pub(crate) checks_health: bool,
}

impl PickOptions {
    /// What the empty policy says.
    pub(crate) const NONE: Self =
        Self { balancer: None, breaker: None, wait_for_ready: None, checks_health: false };

    /// What the top of `policy` says.
    pub(crate) fn top(policy: &Policy) -> Self {
        Self {
            balancer: policy.balancer,
            breaker: policy.breaker,
            wait_for_ready: policy.wait_for_ready,
            checks_health: policy.health_check.is_some(),
        }
    }

    /// Applies a rule over what wider scopes have said.
    pub(crate) fn narrow(&mut self, rule: &Rule) {
        self.wait_for_ready = rule.wait_for_ready.or(self.wait_for_ready);
    }
}

/// One address of a channel's target, as it stands now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
}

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
