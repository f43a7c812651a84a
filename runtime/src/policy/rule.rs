//! Policy for one service or one method.

use std::sync::Arc;
use std::time::Duration;

use super::{Balancer, KeyedLimits, Limits, Picker, Retry, TelemetryLevel};
use crate::interceptor::Chain;

/// What a client does differently for one service or method. Each field that is unset comes from
/// the service's rule, or else from the top of the [`Policy`](crate::Policy).
///
/// ```
/// # use std::time::Duration;
/// let control = retune::Channel::builder("http://127.0.0.1:50051").build()?.control();
/// let half_a_minute = Duration::from_secs(30);
/// control.update(|policy| policy.rule("/shop.Reports/*").set_timeout(Some(half_a_minute)))?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rule {
    /// They run inside the wider chains, which no rule removes.
    pub interceptors: Chain,
    /// They run inside the wider chains, around each attempt.
    pub attempt_interceptors: Chain,
    /// It replaces the wider retry as a whole.
    pub retry: Option<Retry>,
    /// `Some(None)` takes a wider timeout away. A method's own covers it even if it is a stream.
    pub timeout: Option<Option<Duration>>,
    /// The same for the longest timeout.
    pub max_timeout: Option<Option<Duration>>,
    /// Whether a service's `max_timeout` covers its streams too, as a gRPC service config's does.
    pub max_timeout_covers_streams: bool,
    /// Whether calls wait while no endpoint can be reached.
    pub wait_for_ready: Option<bool>,
    /// How attempts pick an endpoint. It also takes a wider `hash` or `picker` away.
    pub balancer: Option<Balancer>,
    /// As [`Policy::hash`](crate::Policy::hash). It replaces a wider `picker` too.
    pub hash: Option<String>,
    /// As [`Policy::picker`](crate::Policy::picker). It replaces a wider `hash` too.
    pub picker: Option<Arc<dyn Picker>>,
    /// The calls that the rule matches share these, and must pass the wider limits too.
    pub limits: Limits,
    /// How the limits are shared among tenants.
    pub keyed_limits: Option<KeyedLimits>,
    /// How much telemetry calls give.
    pub telemetry: Option<TelemetryLevel>,
}

/// What a server does differently for one service or method. Each timeout that is unset comes from
/// the service's rule, or else from the top of the [`ServerPolicy`](crate::ServerPolicy).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServerRule {
    /// They run inside the wider chains, which no rule removes.
    pub interceptors: Chain,
    /// `Some(None)` takes a wider timeout away. A method's own covers it even if it is a stream.
    pub timeout: Option<Option<Duration>>,
    /// The same for the longest timeout.
    pub max_timeout: Option<Option<Duration>>,
    /// The calls that the rule matches share these, and must pass the wider limits too.
    pub limits: Limits,
    /// How the limits are shared among tenants.
    pub keyed_limits: Option<KeyedLimits>,
    /// How much telemetry calls give.
    pub telemetry: Option<TelemetryLevel>,
}

macro_rules! common_setters {
    () => {
        /// Sets the rule's own interceptors.
        pub fn set_interceptors(&mut self, interceptors: Chain) {
            self.interceptors = interceptors;
        }

        /// Sets the timeout. `None` takes a wider one away.
        pub fn set_timeout(&mut self, timeout: Option<Duration>) {
            self.timeout = Some(timeout);
        }

        /// Sets the longest timeout. `None` takes a wider one away.
        pub fn set_max_timeout(&mut self, max_timeout: Option<Duration>) {
            self.max_timeout = Some(max_timeout);
        }

        /// Sets the rule's own limits.
        pub fn set_limits(&mut self, limits: Limits) {
            self.limits = limits;
        }
    };
}

impl Rule {
    common_setters!();

    /// Sets the rule's own attempt interceptors.
    pub fn set_attempt_interceptors(&mut self, interceptors: Chain) {
        self.attempt_interceptors = interceptors;
    }

    /// Sets the retry policy. [`Retry::Disabled`] takes a wider one away.
    pub fn set_retry(&mut self, retry: Retry) {
        self.retry = Some(retry);
    }

    #[cfg(feature = "config")]
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self {
            interceptors,
            attempt_interceptors,
            retry: None,
            timeout: None,
            max_timeout: None,
            max_timeout_covers_streams: false,
            wait_for_ready: None,
            balancer: None,
            hash: None,
            picker: None,
            limits,
            keyed_limits: None,
            telemetry: None,
        } if interceptors.is_empty() && attempt_interceptors.is_empty() && limits.is_none())
    }
}

impl ServerRule {
    common_setters!();

    pub(super) fn from_stored(
        Rule { interceptors, timeout, max_timeout, limits, keyed_limits, telemetry, .. }: Rule,
    ) -> Self {
        Self { interceptors, timeout, max_timeout, limits, keyed_limits, telemetry }
    }

    pub(super) fn into_stored(self) -> Rule {
        let Self { interceptors, timeout, max_timeout, limits, keyed_limits, telemetry } = self;
        Rule {
            interceptors,
            timeout,
            max_timeout,
            limits,
            keyed_limits,
            telemetry,
            ..Rule::default()
        }
    }
}

/// The calls that a rule matches.
#[derive(Clone, Copy)]
pub(crate) enum Pattern<'a> {
    Service(&'a str),
    Method { service: &'a str },
}

impl<'a> Pattern<'a> {
    /// Reads `/package.Service/Method` or `/package.Service/*`.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        let (service, method) = super::split_path(text)?;
        match method {
            _ if !service.split('.').all(is_name) => None,
            "*" => Some(Self::Service(service)),
            _ => is_name(method).then_some(Self::Method { service }),
        }
    }

    pub(crate) fn service(self) -> &'a str {
        let (Self::Service(service) | Self::Method { service }) = self;
        service
    }
}

/// The key of the rule for a whole service.
pub(crate) fn service_pattern(service: &str) -> String {
    format!("/{service}/*")
}
