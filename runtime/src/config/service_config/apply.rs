//! What a [`ServiceConfig`] does to a policy, given the methods that there are.

use std::collections::BTreeMap;

use super::{Entry, NotApplied, ServiceConfig, TOP};
use crate::policy::{Declared, service_pattern, split_path};
use crate::{Method, Methods, Policy, Retry, Shape};

impl ServiceConfig {
    /// Replaces every field that a service config can speak of, so nothing of an earlier one stays.
    pub(in crate::config) fn apply(&self, policy: &mut Policy) -> Vec<NotApplied> {
        let Declared(declared) = policy.declared.clone();
        let (methods, mut not_applied) = (declared.as_ref(), self.unsupported.clone());
        let governed = methods.map(|methods| self.governed(methods));

        (policy.balancer, policy.health_check) = (self.balancer, self.health_check.clone());
        (policy.hash, policy.picker) = (self.hash.clone(), None);
        (policy.timeout, policy.max_timeout, policy.wait_for_ready) = (None, None, None);
        (policy.retry, policy.max_timeout_covers_streams) = (Retry::Disabled, false);
        policy.methods.retain(|_, rule| {
            (rule.timeout, rule.max_timeout, rule.wait_for_ready) = (None, None, None);
            (rule.retry, rule.max_timeout_covers_streams) = (None, false);
            !rule.is_empty()
        });

        for (scope, entry) in &self.entries {
            if scope != TOP && methods.is_some_and(|methods| methods.rules_out(scope)) {
                not_applied.push(NotApplied::new(scope, "methodConfig", "it matches no method"));
                continue;
            }
            let size_limit = |field| NotApplied::new(scope, field, "tonic's stubs limit sizes");
            not_applied.extend(entry.size_limits.iter().copied().map(size_limit));
            let retry = match &governed {
                Some(governed) => {
                    let methods = governed.get(scope.as_str()).map_or(&[][..], Vec::as_slice);
                    entry.retry_for(scope, methods, &mut not_applied)
                }
                None => entry.retry.clone(),
            };
            if scope == TOP {
                (policy.max_timeout, policy.max_timeout_covers_streams) = (entry.timeout, true);
                (policy.retry, policy.wait_for_ready) = (retry, entry.wait_for_ready);
                continue;
            }
            // One entry wins whole, so the rule overrides whatever a wider one sets.
            let is_set_wider = self.matching(scope).any(|(_, it)| it.wait_for_ready.is_some());
            let rule = policy.rule(scope);
            (rule.max_timeout, rule.max_timeout_covers_streams) = (Some(entry.timeout), true);
            rule.wait_for_ready = entry.wait_for_ready.or(is_set_wider.then_some(false));
            rule.retry = Some(retry);
        }
        // gRFC A6, "When Retries are Valid". A file's author counts on it when naming a write.
        let rules = policy.methods.values().filter_map(|rule| rule.retry.as_ref());
        policy.headers_commit_calls = rules.chain([&policy.retry]).any(Retry::is_enabled);
        not_applied
    }

    /// The entries that match a method's path or a service's pattern, narrowest first.
    pub(super) fn matching(&self, path: &str) -> impl Iterator<Item = (&String, &Entry)> {
        let service = split_path(path).map(|(service, _)| service_pattern(service));
        let scopes = [path, &service.unwrap_or_default(), TOP];
        scopes.map(|scope| self.entries.get_key_value(scope)).into_iter().flatten()
    }

    /// The declared methods for which each entry is the narrowest, in order.
    fn governed<'a>(&'a self, methods: &'a Methods) -> BTreeMap<&'a str, Vec<Method<'a>>> {
        let (mut paths, mut governed) = (Vec::from_iter(methods.paths()), BTreeMap::new());
        paths.sort_unstable();
        for path in paths {
            if let Some((scope, _)) = self.matching(path).next() {
                governed.entry(scope.as_str()).or_insert_with(Vec::new).extend(methods.get(path));
            }
        }
        governed
    }
}

impl Entry {
    /// The entry's retry, unless none of `methods` may be retried. Each that may not goes in `list`.
    fn retry_for(&self, scope: &str, methods: &[Method<'_>], list: &mut Vec<NotApplied>) -> Retry {
        let field = match self.retry {
            Retry::Disabled => return Retry::Disabled,
            Retry::Hedged(_) => "hedgingPolicy",
            _ => "retryPolicy",
        };
        if methods.is_empty() {
            list.push(NotApplied::new(scope, field, "no method there is declared idempotent"));
        }
        let is_retryable =
            |it: &&Method<'_>| it.is_idempotent() && it.shape() == Some(Shape::Unary);
        let (retryable, others): (Vec<&Method<'_>>, Vec<&Method<'_>>) =
            methods.iter().partition(is_retryable);
        let reason = "the method is not declared idempotent and unary";
        list.extend(others.iter().map(|method| NotApplied::new(method.path(), field, reason)));
        if retryable.is_empty() { Retry::Disabled } else { self.retry.clone() }
    }
}
