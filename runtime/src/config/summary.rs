//! A policy in words, one item to a line.

use std::fmt::Display;
use std::time::Duration;

use super::compile::Compiled;
use super::document::{ABSENT, Node};
use crate::engine::{describe_breaker, top_as_rule};
use crate::policy::words::{BALANCERS, TELEMETRY, word};
use crate::{
    Codes, EndpointOverride, KeyedLimits, Labels, LimitKey, Limits, Policy, Retry, RetryOptions,
    Rule,
};

/// A document's policy, with the settings of all that it uses.
pub(super) fn of_document(root: &Node, compiled: &Compiled) -> String {
    let mut summary = Summary::default();
    summary.chains(root);
    for ((scope, name), instance) in &compiled.products.instances {
        let rule = if scope.is_empty() { String::new() } else { format!("methods.{scope:?}.") };
        summary.line(&format!("{rule}settings.{name}"), &instance.settings);
    }
    summary.policy(&compiled.policy, root)
}

/// A policy without its interceptors.
pub(super) fn of_policy(policy: &Policy) -> String {
    Summary::default().policy(policy, &ABSENT)
}

#[derive(Default)]
struct Summary {
    lines: Vec<String>,
    /// The keys that lead to the rule that is being described.
    prefix: String,
}

impl Summary {
    /// `root` supplies what a policy forgets: composites' names, and a custom retry's settings.
    fn policy(mut self, policy: &Policy, root: &Node) -> String {
        self.retry(&policy.retry, root);
        self.line("timeout", timeout(policy.timeout));
        self.optional("max_timeout", policy.max_timeout.map(duration));
        self.scope(&top_as_rule(policy));
        self.optional("breaker", policy.breaker.map(describe_breaker));
        for (address, EndpointOverride { weight, labels }) in &policy.endpoints {
            self.optional(&format!("endpoints.{address:?}.weight"), *weight);
            self.labels(&format!("endpoints.{address:?}.labels"), labels);
        }
        self.labels("prefer", &policy.prefer);
        self.optional("end_older_calls", policy.end_older_calls.map(duration));
        self.optional("health_check", policy.health_check.as_ref().map(|it| format!("{it:?}")));
        self.optional("label", policy.label.as_ref().map(|it| format!("{it:?}")));
        for (pattern, rule) in &policy.methods {
            let table = root.child("methods").child(pattern);
            self.prefix = format!("methods.{pattern:?}.");
            self.chains(table);
            if let Some(retry) = &rule.retry {
                self.retry(retry, table);
            }
            self.optional("timeout", rule.timeout.map(timeout));
            self.optional("max_timeout", rule.max_timeout.map(timeout));
            self.scope(rule);
        }
        self.lines.join("\n")
    }

    /// The other keys that the top level and a rule have in common.
    fn scope(&mut self, rule: &Rule) {
        self.optional("wait_for_ready", rule.wait_for_ready);
        self.limits(&rule.limits);
        if let Some(keyed) = &rule.keyed_limits {
            self.keyed_limits(keyed);
        }
        self.optional("balancer", word(BALANCERS, rule.balancer));
        self.optional("balancer.hash", rule.hash.as_ref().map(|it| format!("{it:?}")));
        self.optional("balancer.custom", rule.picker.as_ref().map(|it| format!("{:?}", it.name())));
        self.optional("telemetry", word(TELEMETRY, rule.telemetry));
    }

    fn labels(&mut self, key: &str, labels: &Labels) {
        self.optional(key, (!labels.is_empty()).then(|| format!("{labels:?}")));
    }

    fn keyed_limits(&mut self, KeyedLimits { key, per_key, keys }: &KeyedLimits) {
        match key {
            LimitKey::Metadata(name) => self.line("limits.key.metadata", format_args!("{name:?}")),
            LimitKey::PeerIp => self.line("limits.key", "peer-ip"),
            LimitKey::PeerIdentity => self.line("limits.key", "peer-identity"),
        }
        let named = keys.iter().map(|(name, own)| (format!("keys.{name:?}"), own));
        for (table, limits) in [("per_key".to_owned(), per_key)].into_iter().chain(named) {
            self.optional(&format!("limits.{table}.weight"), limits.weight);
            self.optional(&format!("limits.{table}.concurrency"), limits.concurrency);
            self.optional(&format!("limits.{table}.rate"), limits.rate);
            self.optional(&format!("limits.{table}.burst"), limits.burst);
        }
    }

    fn chains(&mut self, table: &Node) {
        for key in ["interceptors", "attempt_interceptors"] {
            self.optional(key, table.get(key));
        }
    }

    fn retry(&mut self, retry: &Retry, scope: &Node) {
        let bounds = retry.bounds();
        let attempts = format!("{} attempts", bounds.max_attempts);
        let unusual = |codes: Codes| (codes != Codes::default()).then(|| format!("{codes:?}"));
        match retry {
            Retry::Disabled => self.line("retry", "disabled"),
            Retry::BuiltIn(options) => {
                let RetryOptions { initial_backoff, max_backoff, jitter_ratio, .. } = options;
                let backoff = format!("backoff from {initial_backoff:?} to {max_backoff:?}");
                let mode = format!("built-in, {attempts}, {backoff}, jitter ratio {jitter_ratio}");
                self.line("retry", mode);
                let is_unusual = options.multiplier != RetryOptions::default().multiplier;
                self.optional("retry.multiplier", is_unusual.then_some(options.multiplier));
                self.optional("retry.codes", unusual(options.codes));
            }
            Retry::Hedged(options) => {
                let (delay, ratio) = (options.delay, options.budget_ratio);
                let mode = format!("hedged, {attempts}, {delay:?} apart, budget ratio {ratio}");
                self.line("retry", mode);
                self.optional("retry.codes", unusual(options.codes));
            }
            Retry::Custom(custom) => {
                self.line("retry", format_args!("custom {:?}, {attempts}", custom.policy.name()));
                self.line("retry.settings", scope.child("retry").child("settings"));
            }
        }
        self.optional("retry.attempt_timeout", bounds.attempt_timeout.map(duration));
        if let Some(throttle) = bounds.throttle {
            let (tokens, ratio) = (throttle.max_tokens, throttle.token_ratio);
            self.line("retry.throttle", format_args!("{tokens} tokens, {ratio} back per success"));
        }
    }

    fn limits(&mut self, limits: &Limits) {
        match limits.concurrency {
            _ if limits.is_exempt() => self.line("limits", "none"),
            _ if limits.is_auto() => self.line("limits.concurrency", "auto"),
            calls => self.optional("limits.concurrency", calls),
        }
        self.optional("limits.queue", (limits.queue > 0).then_some(limits.queue));
        self.optional("limits.queue_timeout", limits.queue_timeout.map(duration));
        self.optional("limits.rate", limits.rate);
        self.optional("limits.burst", limits.burst);
    }

    fn optional(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.line(key, value);
        }
    }

    fn line(&mut self, key: &str, value: impl Display) {
        self.lines.push(format!("{}{key}: {value}", self.prefix));
    }
}

fn duration(length: Duration) -> String {
    format!("{length:?}")
}

fn timeout(length: Option<Duration>) -> String {
    length.map_or_else(|| "none".to_owned(), duration)
}
