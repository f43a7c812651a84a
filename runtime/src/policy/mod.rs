//! Policies as data, and the checks that one must pass before it is published.

mod balancing;
mod codes;
mod custom;
pub(crate) mod limits;
mod methods;
mod picker;
mod retry;
mod rollout;
mod routing;
mod rule;
mod sealed;
mod telemetry;
mod validate;
pub(crate) mod words;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::balancing::PickOptions;
pub use self::balancing::{Breaker, BreakerState, CircuitBreaker, EndpointReport, EndpointState};
pub use self::codes::Codes;
pub use self::custom::{FailedAttempt, RetryPolicy};
pub use self::limits::*;
pub use self::methods::Methods;
pub(crate) use self::methods::{Declared, HEALTH_SERVICE, split_path};
#[cfg(feature = "config")]
pub(crate) use self::picker::ByMetadata;
pub use self::picker::{Balancer, Candidate, Pick, Picker};
pub(crate) use self::picker::{Choice, Offer, RequestHead};
pub(crate) use self::retry::Bounds;
pub use self::retry::{CustomRetry, HedgeOptions, MaxAttempts, Retry, RetryOptions};
pub use self::rollout::Rollout;
pub use self::routing::{Endpoint, EndpointOverride, Labels};
pub(crate) use self::routing::{HealthCheck, Routing, check_weight};
pub(crate) use self::rule::{Pattern, service_pattern};
pub use self::rule::{Rule, ServerRule};
pub use self::telemetry::TelemetryLevel;
pub(crate) use self::validate::Valid;
use crate::error::{Error, require};
use crate::interceptor::Chain;
use crate::wire::timeout;

/// What a client applies to each call. The default is the empty policy, which costs nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// Any text, such as a commit's name, to show with the generation.
    pub label: Option<String>,
    /// They run once per call, around all of its attempts.
    pub interceptors: Chain,
    /// They run around each attempt.
    pub attempt_interceptors: Chain,
    /// How attempts are repeated.
    pub retry: Retry,
    /// Whether response headers end retry and hedging, in every rule too, as they do under a gRPC
    /// service config. Otherwise a call can be repeated until it has a whole reply message.
    pub headers_commit_calls: bool,
    /// The time allowed to a call that sets none itself. It spares declared streams, and for an
    /// undeclared method lasts only until the response headers.
    pub timeout: Option<Duration>,
    /// The same, but it also cuts a call's own, longer deadline.
    pub max_timeout: Option<Duration>,
    /// Whether `max_timeout` covers streams too, as a gRPC service config's timeout does.
    pub max_timeout_covers_streams: bool,
    /// Rules, by `/package.Service/Method` or `/package.Service/*`.
    pub methods: BTreeMap<String, Rule>,
    /// Whether calls wait while no endpoint can be reached. If unset, the builder's setting holds.
    pub wait_for_ready: Option<bool>,
    /// How attempts pick an endpoint. If unset, the builder's setting holds.
    pub balancer: Option<Balancer>,
    /// Calls with the same value of this metadata entry go to the same endpoint, in every process.
    /// Calls without one go to the balancer.
    pub hash: Option<String>,
    /// The application's own choice of endpoint, in place of `hash`.
    pub picker: Option<Arc<dyn Picker>>,
    /// Weights and labels that replace the target's, by address or by `host:port`.
    pub endpoints: BTreeMap<String, EndpointOverride>,
    /// Calls stay on the endpoints that have all of these labels, while half of those are well.
    pub prefer: Labels,
    /// When an endpoint is passed over. If unset, the builder's setting holds.
    pub breaker: Option<Breaker>,
    /// The service whose health each endpoint is asked for, by gRFC A17. `""` is the whole server.
    pub health_check: Option<String>,
    /// All calls share these, except those to the health service.
    pub limits: Limits,
    /// How the limits are shared among tenants.
    pub keyed_limits: Option<KeyedLimits>,
    /// How much telemetry calls give. If unset, the builder's setting holds.
    pub telemetry: Option<TelemetryLevel>,
    /// Only a server's policy has this.
    pub(crate) end_older_calls: Option<Duration>,
    /// Lets an import leave out what publication would refuse.
    pub(crate) declared: Declared,
}

/// What a server applies to each call. The default is the empty policy, which costs nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServerPolicy {
    /// Any text, such as a commit's name, to show with the generation.
    pub label: Option<String>,
    /// They run around the handler.
    pub interceptors: Chain,
    /// The most time allowed to a call, whatever it asks for. It spares declared streams, and for
    /// an undeclared method lasts only until the response headers.
    pub timeout: Option<Duration>,
    /// The same. A rule can change either and leave the other, and the shorter holds.
    pub max_timeout: Option<Duration>,
    /// Rules, by `/package.Service/Method` or `/package.Service/*`.
    pub methods: BTreeMap<String, ServerRule>,
    /// All calls share these, except those to the health service.
    pub limits: Limits,
    /// How the limits are shared among tenants.
    pub keyed_limits: Option<KeyedLimits>,
    /// How much telemetry calls give. If unset, the builder's setting holds.
    pub telemetry: Option<TelemetryLevel>,
    /// Ends the calls of earlier generations with UNAVAILABLE, at random times up to this long after
    /// this one is published, so that their callers come back under it.
    pub end_older_calls: Option<Duration>,
}

/// [`Policy`] or [`ServerPolicy`], for code that works with either side's
/// [`Control`](crate::Control).
pub trait AnyPolicy: sealed::Convert + Clone + Debug + Default + Send + Sync + 'static {}

impl AnyPolicy for Policy {}
impl AnyPolicy for ServerPolicy {}

impl Policy {
    /// The rule for `/package.Service/Method` or `/package.Service/*`, which is added if it is new.
    pub fn rule(&mut self, pattern: &str) -> &mut Rule {
        self.methods.entry(pattern.to_owned()).or_default()
    }

    /// What the policy says about the endpoint at `address`, which is added if it is new.
    ///
    /// ```
    /// let control = retune::Channel::builder("127.0.0.1:50051,127.0.0.1:50052").build()?.control();
    /// control.update(|policy| policy.endpoint("127.0.0.1:50051").weight = Some(0.0))?;
    /// # Ok::<(), retune::Error>(())
    /// ```
    pub fn endpoint(&mut self, address: &str) -> &mut EndpointOverride {
        self.endpoints.entry(address.to_owned()).or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self {
            label: None,
            interceptors,
            attempt_interceptors,
            retry: Retry::Disabled,
            headers_commit_calls: false,
            timeout: None,
            max_timeout: None,
            max_timeout_covers_streams: false,
            methods,
            wait_for_ready: None,
            balancer: None,
            hash: None,
            picker: None,
            endpoints,
            prefer,
            breaker: None,
            health_check: None,
            limits,
            keyed_limits: None,
            telemetry: None,
            end_older_calls: None,
            declared: _,
        } if interceptors.is_empty()
            && attempt_interceptors.is_empty()
            && methods.is_empty()
            && endpoints.is_empty()
            && prefer.is_empty()
            && limits.is_none())
    }
}

impl ServerPolicy {
    /// The rule for `/package.Service/Method` or `/package.Service/*`, which is added if it is new.
    pub fn rule(&mut self, pattern: &str) -> &mut ServerRule {
        self.methods.entry(pattern.to_owned()).or_default()
    }
}

pub(crate) fn check_timeout(field: &'static str, timeout: Option<Duration>) -> Result<(), Error> {
    let Some(timeout) = timeout else { return Ok(()) };
    let valid = !timeout.is_zero() && timeout <= timeout::MAX;
    require(valid, field, "above zero and at most 99999999 hours", timeout)
}
