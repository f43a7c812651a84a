//! What a channel, server or layer is running, for an operator to read.

use std::time::Duration;

use serde::Serialize;

use super::Engine;
use super::limits::report::LimitReport;
use super::rollout::RolloutReport;
use crate::interceptor::Chain;
use crate::policy::words::{BALANCERS, TELEMETRY, word};
use crate::policy::{Breaker, EndpointReport, Labels, Policy, Retry, Rule};
use crate::rt::lock;

/// What is running, from [`Control::report`](crate::Control::report). It names interceptors and
/// holds none of their settings, which may be secret.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The current generation's number.
    pub generation: u64,
    /// That generation's label.
    pub label: Option<String>,
    /// The top of its policy, with the scope `*`, and then each rule.
    pub scopes: Vec<ScopeReport>,
    /// Its circuit breaker: `off`, or as in `5 failures, cool-down 10s`.
    pub breaker: Option<String>,
    /// The service whose health each endpoint is asked for.
    pub health_check: Option<String>,
    /// The labels of the endpoints that it keeps calls on.
    pub prefer: Labels,
    /// The time within which it ends the calls of earlier generations.
    pub end_older_calls: Option<String>,
    /// The use of each of its limits.
    pub limits: Vec<LimitReport>,
    /// The rollout that is running, or else the last one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutReport>,
    /// A channel's endpoints.
    pub endpoints: Vec<EndpointReport>,
    /// What a [`Server`](crate::Server)'s connections hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<TransportReport>,
    /// As [`Control::in_flight`](crate::Control::in_flight).
    pub in_flight: usize,
    /// As [`Control::retired`](crate::Control::retired).
    pub retired: Vec<u64>,
    /// Whether stop has begun.
    pub stopped: bool,
}

/// What the top of a policy, or one rule, sets.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScopeReport {
    /// `*`, or a rule's key.
    pub scope: String,
    /// The names of its own interceptors, outermost first.
    pub interceptors: Vec<String>,
    /// The names of its interceptors around each attempt.
    pub attempt_interceptors: Vec<String>,
    /// `disabled`, `built-in`, `custom` or `hedged`.
    pub retry: Option<&'static str>,
    /// Its default timeout, as a document writes it: `2s`, or `none`.
    pub timeout: Option<String>,
    /// Its longest timeout, in the same form.
    pub max_timeout: Option<String>,
    /// The attempts that its retry allows, the first included.
    pub max_attempts: Option<u32>,
    /// The time allowed to each of them.
    pub attempt_timeout: Option<String>,
    /// Whether its calls wait while no endpoint can be reached.
    pub wait_for_ready: Option<bool>,
    /// `least-loaded`, `round-robin` or `pick-first`.
    pub balancer: Option<&'static str>,
    /// The metadata that it hashes to pick an endpoint.
    pub hash: Option<String>,
    /// The name of its own picker.
    pub picker: Option<String>,
    /// `off`, `spans` or `metrics`.
    pub telemetry: Option<&'static str>,
}

/// A server's use of the limits on its builder.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct TransportReport {
    /// What counts against `max_connections`.
    pub connections: usize,
    /// What counts against `max_open_calls`. That includes finished calls whose replies are unsent.
    pub open_calls: usize,
    /// The bytes of requests that count against `max_unread_bytes`.
    pub unread_bytes: usize,
    /// The bytes of replies that count against `max_unsent_bytes`.
    pub unsent_bytes: usize,
}

impl Engine {
    pub(crate) fn report(&self) -> Report {
        let current = self.capture();
        let empty = Policy::default();
        let policy = current.get().map_or(&empty, |generation| &generation.policy);
        let top = top_as_rule(policy);
        let rules = policy.methods.iter().map(|(pattern, rule)| describe(pattern, rule));
        let limits = self.limits();
        Report {
            generation: current.number(),
            label: policy.label.clone(),
            scopes: [describe(super::limits::TOP, &top)].into_iter().chain(rules).collect(),
            breaker: policy.breaker.map(describe_breaker),
            health_check: policy.health_check.clone(),
            prefer: policy.prefer.clone(),
            end_older_calls: policy.end_older_calls.map(|time| format!("{time:?}")),
            limits,
            rollout: self.rollout(),
            endpoints: self.shared.endpoints().map(|it| it.report()).unwrap_or_default(),
            transport: self.shared.carrier.report.as_ref().map(|report| report()),
            in_flight: self.in_flight(),
            retired: self.retired(),
            stopped: self.cell.is_closed(),
        }
    }

    pub(crate) fn limits(&self) -> Vec<LimitReport> {
        lock(&self.updates).limiters.report()
    }
}

/// What the top of a policy says of the keys that a rule has too.
pub(crate) fn top_as_rule(policy: &Policy) -> Rule {
    Rule {
        interceptors: policy.interceptors.clone(),
        attempt_interceptors: policy.attempt_interceptors.clone(),
        retry: Some(policy.retry.clone()).filter(Retry::is_enabled),
        timeout: policy.timeout.map(Some),
        max_timeout: policy.max_timeout.map(Some),
        max_timeout_covers_streams: policy.max_timeout_covers_streams,
        wait_for_ready: policy.wait_for_ready,
        limits: policy.limits,
        keyed_limits: policy.keyed_limits.clone(),
        telemetry: policy.telemetry,
        balancer: policy.balancer,
        hash: policy.hash.clone(),
        picker: policy.picker.clone(),
    }
}

fn describe(scope: &str, rule: &Rule) -> ScopeReport {
    let names = |chain: &Chain| chain.names().map(str::to_owned).collect();
    let text =
        |timeout: Option<Duration>| timeout.map_or("none".to_owned(), |it| format!("{it:?}"));
    let bounds = rule.retry.as_ref().map(Retry::bounds);
    ScopeReport {
        scope: scope.to_owned(),
        interceptors: names(&rule.interceptors),
        attempt_interceptors: names(&rule.attempt_interceptors),
        retry: rule.retry.as_ref().map(|retry| match retry {
            Retry::Disabled => "disabled",
            Retry::BuiltIn(_) => "built-in",
            Retry::Custom(_) => "custom",
            Retry::Hedged(_) => "hedged",
        }),
        timeout: rule.timeout.map(text),
        max_timeout: rule.max_timeout.map(text),
        max_attempts: bounds.as_ref().map(|bounds| bounds.max_attempts),
        attempt_timeout: bounds.and_then(|it| it.attempt_timeout).map(Some).map(text),
        wait_for_ready: rule.wait_for_ready,
        balancer: word(BALANCERS, rule.balancer),
        hash: rule.hash.clone(),
        picker: rule.picker.as_ref().map(|picker| picker.name().to_owned()),
        telemetry: word(TELEMETRY, rule.telemetry),
    }
}

pub(crate) fn describe_breaker(breaker: Breaker) -> String {
    match breaker {
        Breaker::Off => "off".to_owned(),
        Breaker::On(on) => format!("{} failures, cool-down {:?}", on.failures, on.cool_down),
    }
}
