//! From a document to a validated policy.

mod chains;
mod keys;
mod limits;
mod retry;
pub(super) mod rollout;
mod routing;

use std::sync::Arc;

pub(super) use self::keys::{check_keys, check_version, explain_refusal};
use self::retry::{CustomPolicies, Retries};
use super::document::{Document, FROM_CODE, Fault, Node};
use super::parts::{Instances, Parts};
use super::{Error, Registry};
use crate::interceptor::{DynInterceptor, Side};
use crate::policy::words::TELEMETRY;
use crate::{Policy, Rollout, Rule};

/// A document's policy, and what the application's factories made for it.
pub(crate) struct Compiled {
    pub(crate) policy: Policy,
    pub(crate) products: Products,
    pub(crate) rollout: Option<Rollout>,
}

/// What the application's factories made for one document, which the next may keep.
#[derive(Clone, Default)]
pub(crate) struct Products {
    pub(super) instances: Instances,
    pub(super) custom_policies: CustomPolicies,
}

impl Products {
    pub(super) fn stages(&self) -> impl Iterator<Item = &Arc<dyn DynInterceptor>> {
        self.instances.values().flat_map(|instance| instance.made.chain.stages())
    }
}

impl Compiled {
    /// Runs the application's factories, so it may block.
    pub(super) fn new(
        document: &Document,
        registry: &Registry,
        side: Side,
        previous: &Products,
    ) -> Result<Self, Error> {
        let compiled = Self::from_tree(&document.root, registry, side, previous)
            .map_err(|fault| document.explain(&fault))?;
        (compiled.policy.check_keys_for(side).and_then(|()| compiled.policy.validate()))
            .map_err(|refusal| explain_refusal(document, refusal))?;
        Ok(compiled)
    }

    fn from_tree(
        root: &Node,
        registry: &Registry,
        side: Side,
        previous: &Products,
    ) -> Result<Self, Fault> {
        keys::check_top(root, side)?;
        chains::check_lists(root, root, registry)?;
        chains::check_required(root, registry, side)?;
        chains::check_settings(root, registry)?;

        let mut parts = Parts::new(&registry.interceptors, root, &previous.instances);
        let mut retries = Retries::new(registry, &previous.custom_policies);
        let top = scope(root, &mut parts, &mut retries)?;
        let mut policy = Policy {
            label: root.field("label")?,
            interceptors: top.interceptors,
            attempt_interceptors: top.attempt_interceptors,
            retry: top.retry.unwrap_or_default(),
            timeout: top.timeout.flatten(),
            max_timeout: top.max_timeout.flatten(),
            max_timeout_covers_streams: top.max_timeout_covers_streams,
            headers_commit_calls: root.field("headers_commit_calls")?.unwrap_or(false),
            wait_for_ready: top.wait_for_ready,
            limits: top.limits,
            keyed_limits: top.keyed_limits,
            telemetry: top.telemetry,
            end_older_calls: root.timeout("end_older_calls")?.flatten(),
            ..Policy::default()
        };
        routing::read_top(root, &mut policy, registry)?;
        let rules = root.child("methods");
        for pattern in rules.entries()?.keys() {
            let Some(rule) = rules.get(pattern) else { continue };
            keys::check_rule(rule, side)?;
            chains::check_lists(root, rule, registry)?;
            chains::check_settings(rule, registry)?;
            chains::check_own_settings(root, pattern)?;
            parts.scope.clone_from(pattern);
            *policy.rule(pattern) = scope(rule, &mut parts, &mut retries)?;
            routing::read_rule(rule, policy.rule(pattern), registry)?;
        }
        let (mut instances, mut custom_policies) = (parts.into_instances(), retries.into_made());
        instances.retain(|_, instance| !instance.settings.is_marker(FROM_CODE));
        custom_policies.retain(|_, (settings, _)| !settings.is_marker(FROM_CODE));
        Ok(Self {
            policy,
            rollout: rollout::read(root)?,
            products: Products { instances, custom_policies },
        })
    }
}

/// Reads the keys that the top level and a rule have in common.
fn scope(table: &Node, parts: &mut Parts<'_>, retries: &mut Retries<'_>) -> Result<Rule, Fault> {
    let mut rule = Rule {
        timeout: table.timeout("timeout")?,
        max_timeout: table.timeout("max_timeout")?,
        max_timeout_covers_streams: table.field("max_timeout_covers_streams")?.unwrap_or(false),
        wait_for_ready: table.field("wait_for_ready")?,
        telemetry: table.get("telemetry").map(|word| word.choice(TELEMETRY)).transpose()?,
        retry: table.get("retry").map(|retry| retries.compile(retry)).transpose()?,
        interceptors: chains::read(table, "interceptors", parts)?,
        attempt_interceptors: chains::read(table, "attempt_interceptors", parts)?,
        ..Rule::default()
    };
    limits::read(table, &mut rule)?;
    Ok(rule)
}
