//! The checks between a policy and its publication.

use std::ops::Deref;
use std::time::Duration;

use super::balancing::validate_picker;
use super::limits::validate_scope;
use super::{Breaker, Methods, Pattern, Policy, Retry, Rule, check_timeout, service_pattern};
use crate::error::{Error, positive, require};
use crate::interceptor::Chain;

/// Each interceptor adds to the depth of the stack.
pub(crate) const MAX_INTERCEPTORS: usize = retune_core::chain::Stages::MAX - 1;

/// A policy that has passed every check. Nothing else can be published.
#[derive(Clone)]
pub(crate) struct Valid(Policy);

impl Valid {
    pub(crate) fn empty() -> Self {
        Self(Policy::default())
    }
}

impl Deref for Valid {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.0
    }
}

impl Policy {
    pub(crate) fn validate_for(self, methods: &Methods) -> Result<Valid, Error> {
        self.validate()?;
        if self.retry.is_enabled() && methods.is_empty() {
            return Err(Error::RetryNeedsMethods);
        }
        self.methods.iter().try_for_each(|(pattern, rule)| check_target(pattern, rule, methods))?;
        Ok(Valid(self))
    }

    /// The checks that need no [`Methods`].
    pub(crate) fn validate(&self) -> Result<(), Error> {
        check_length("interceptors", self.interceptors.len())?;
        check_length("attempt_interceptors", self.attempt_interceptors.len())?;
        check_timeout("timeout", self.timeout)?;
        check_timeout("max_timeout", self.max_timeout)?;
        if self.end_older_calls != Some(Duration::ZERO) {
            check_timeout("end_older_calls", self.end_older_calls)?;
        }
        if let Some(Breaker::On(breaker)) = &self.breaker {
            positive("breaker.failures", breaker.failures)?;
            positive("breaker.cool_down", breaker.cool_down)?;
        }
        validate_scope(&self.limits, self.keyed_limits.as_ref())?;
        self.validate_routing()?;
        self.retry.validate()?;
        self.methods.iter().try_for_each(|(pattern, rule)| {
            self.validate_rule(parse(pattern)?, rule).map_err(|it| it.in_rule(pattern))
        })
    }

    fn validate_rule(&self, pattern: Pattern<'_>, rule: &Rule) -> Result<(), Error> {
        let wider = match pattern {
            Pattern::Method { service } => self.methods.get(&service_pattern(service)),
            Pattern::Service(_) => None,
        };
        let length = |top: &Chain, own: fn(&Rule) -> &Chain| {
            top.len() + wider.map_or(0, |wider| own(wider).len()) + own(rule).len()
        };
        check_length("interceptors", length(&self.interceptors, |it| &it.interceptors))?;
        let around_attempts = length(&self.attempt_interceptors, |it| &it.attempt_interceptors);
        check_length("attempt_interceptors", around_attempts)?;
        check_timeout("timeout", rule.timeout.flatten())?;
        check_timeout("max_timeout", rule.max_timeout.flatten())?;
        validate_scope(&rule.limits, rule.keyed_limits.as_ref())?;
        validate_picker(rule.hash.as_deref(), rule.picker.is_some())?;
        rule.retry.as_ref().map_or(Ok(()), Retry::validate)
    }

    /// The scopes in which retry is on, but no method may be retried. `*` is the top level.
    pub(crate) fn idle_retries<'a>(
        &'a self,
        methods: &'a Methods,
    ) -> impl Iterator<Item = &'a str> {
        let top = self.retry.is_enabled() && !methods.has_retryable(None);
        let services = self.methods.iter().filter(move |(pattern, rule)| {
            let Some(Pattern::Service(service)) = Pattern::parse(pattern) else { return false };
            enables_retry(rule) && !methods.has_retryable(Some(service))
        });
        top.then_some("*").into_iter().chain(services.map(|(pattern, _)| pattern.as_str()))
    }
}

fn check_length(field: &'static str, length: usize) -> Result<(), Error> {
    require(length <= MAX_INTERCEPTORS, field, "at most 64 in number", length)
}

fn enables_retry(rule: &Rule) -> bool {
    rule.retry.as_ref().is_some_and(Retry::is_enabled)
}

fn parse(pattern: &str) -> Result<Pattern<'_>, Error> {
    let form = "a rule is for /package.Service/Method or /package.Service/*";
    Pattern::parse(pattern).ok_or_else(|| invalid(pattern, form.to_owned()))
}

/// Checks that a rule is for something that exists, and may be retried if the rule says so.
fn check_target(text: &str, rule: &Rule, methods: &Methods) -> Result<(), Error> {
    let pattern = parse(text)?;
    if methods.rules_out(text) {
        let candidates = methods.paths().map(|path| match (pattern, Pattern::parse(path)) {
            (Pattern::Service(_), Some(known)) => service_pattern(known.service()),
            _ => path.to_owned(),
        });
        // An edit distance costs the product of the lengths, and a document's key can be huge.
        let start = &text[..text.floor_char_boundary(256)];
        let nearest = candidates.map(|it| (strsim::levenshtein(&it, start), it)).min();
        let (_, nearest) = nearest.unwrap_or_default();
        return Err(invalid(text, format!("it matches no method; the nearest is {nearest}")));
    }
    match pattern {
        _ if !enables_retry(rule) => Ok(()),
        _ if methods.is_empty() => Err(Error::RetryNeedsMethods),
        Pattern::Method { service } if !methods.traits(text).is_retryable() => {
            let prefix = format!("/{service}/");
            let retryable = methods.paths().filter(|path| methods.traits(path).is_retryable());
            let mut choices: Vec<_> = retryable.filter_map(|it| it.strip_prefix(&prefix)).collect();
            choices.sort_unstable();
            let choices = if choices.is_empty() { "none".to_owned() } else { choices.join(", ") };
            let reason = "retry is only for methods that are declared idempotent and unary";
            Err(invalid(text, format!("{reason}, and those of {service} are: {choices}")))
        }
        _ => Ok(()),
    }
}

fn invalid(pattern: &str, reason: String) -> Error {
    Error::InvalidRule { pattern: pattern.to_owned(), reason }
}
