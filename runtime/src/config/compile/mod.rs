//! From a document to a validated policy.

mod keys;
mod limits;
mod retry;
mod routing;

pub(super) use self::keys::explain_refusal;
use self::retry::{CustomPolicies, Retries};
pub(super) use self::routing::BALANCERS;
use super::document::{Document, Fault, Node};
use super::parts::{Instances, Parts};
use super::{Error, Registry};
use crate::interceptor::Side;
use crate::{Chain, Policy, Rule, TelemetryLevel};

pub(super) const TELEMETRY: &[(&str, TelemetryLevel)] = &[
    ("off", TelemetryLevel::Off),
    ("spans", TelemetryLevel::Spans),
    ("metrics", TelemetryLevel::Metrics),
];

/// A document's policy, and the instances that the next document may keep.
#[derive(Default)]
pub(super) struct Compiled {
    pub(super) policy: Policy,
    instances: Instances,
    custom_policies: CustomPolicies,
}

impl Compiled {
    /// Runs the application's factories, so it may block.
    pub(super) fn new(
        document: &Document,
        registry: &Registry,
        side: Side,
        previous: &Self,
    ) -> Result<Self, Error> {
        let compiled = Self::from_tree(&document.root, registry, side, previous)
            .map_err(|fault| document.explain(&fault))?;
        compiled.policy.validate().map_err(|refusal| explain_refusal(document, refusal))?;
        Ok(compiled)
    }

    /// Each interceptor that is in use, with its settings.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.instances.iter().map(|(name, instance)| (name, &instance.settings))
    }

    fn from_tree(
        root: &Node,
        registry: &Registry,
        side: Side,
        previous: &Self,
    ) -> Result<Self, Fault> {
        keys::check_top(root, side)?;
        check_lists(root, registry)?;
        check_required(root, registry, side)?;
        // Settings are checked even if no list names their interceptor yet.
        let settings = root.child("settings");
        for name in settings.entries()?.keys() {
            let settings = settings.child(name);
            (registry.interceptors.find(name).and_then(|factory| (factory.check)(settings)))
                .map_err(|fault| fault.or_at(settings.offset))?;
        }

        let mut parts = Parts::new(&registry.interceptors, settings, &previous.instances);
        let mut retries = Retries::new(registry, &previous.custom_policies);
        let top = scope(root, &mut parts, &mut retries)?;
        let mut policy = Policy {
            label: root.field("label")?,
            interceptors: top.interceptors,
            attempt_interceptors: top.attempt_interceptors,
            retry: top.retry.unwrap_or_default(),
            timeout: top.timeout.flatten(),
            max_timeout: top.max_timeout.flatten(),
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
            check_lists(rule, registry)?;
            *policy.rule(pattern) = scope(rule, &mut parts, &mut retries)?;
            routing::read_rule(rule, policy.rule(pattern), registry)?;
        }
        Ok(Self { policy, instances: parts.into_instances(), custom_policies: retries.into_made() })
    }
}

/// Reads the keys that the top level and a rule have in common.
fn scope(table: &Node, parts: &mut Parts<'_>, retries: &mut Retries<'_>) -> Result<Rule, Fault> {
    let mut rule = Rule {
        timeout: table.timeout("timeout")?,
        max_timeout: table.timeout("max_timeout")?,
        wait_for_ready: table.field("wait_for_ready")?,
        telemetry: table.get("telemetry").map(|word| word.choice(TELEMETRY)).transpose()?,
        retry: table.get("retry").map(|retry| retries.compile(retry)).transpose()?,
        interceptors: chain(table, "interceptors", parts)?,
        attempt_interceptors: chain(table, "attempt_interceptors", parts)?,
        ..Rule::default()
    };
    limits::read(table, &mut rule)?;
    Ok(rule)
}

/// The names in the list at `key`, each with its place.
fn names<'a>(table: &'a Node, key: &str) -> Result<Vec<(&'a str, &'a Node)>, Fault> {
    let items = table.get(key).map_or(Ok(&[][..]), Node::list)?;
    items.iter().map(|item| Ok((item.decode()?, item))).collect()
}

fn check_lists(table: &Node, registry: &Registry) -> Result<(), Fault> {
    for names in [names(table, "interceptors")?, names(table, "attempt_interceptors")?] {
        for (index, (name, item)) in names.iter().enumerate() {
            registry.interceptors.find(name).map_err(|fault| fault.or_at(item.offset))?;
            if names[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(item.fault(format_args!("`{name}` is listed twice")));
            }
        }
    }
    Ok(())
}

fn check_required(root: &Node, registry: &Registry, side: Side) -> Result<(), Fault> {
    let Some(required) = &registry.required else { return Ok(()) };
    let check = |key: &str, required: &[String], remark: &str| {
        let listed = names(root, key)?;
        let missing = required.iter().find(|name| !listed.iter().any(|(it, _)| it == name));
        missing.map_or(Ok(()), |name| {
            let reason = format_args!("`{name}` is required by the application{remark}");
            Err(root.child(key).fault(reason))
        })
    };
    check("interceptors", &required.interceptors, "")?;
    // One registry may serve both sides.
    let per_attempt = if side == Side::Client { &required.attempt_interceptors[..] } else { &[] };
    check("attempt_interceptors", per_attempt, ", in `attempt_interceptors`")
}

fn chain(table: &Node, key: &str, parts: &mut Parts<'_>) -> Result<Chain, Fault> {
    let mut chain = Chain::new();
    for (name, item) in names(table, key)? {
        let instance = parts.instance(name).map_err(|fault| fault.or_at(item.offset))?;
        chain.append(&instance.made.chain);
    }
    Ok(chain)
}
