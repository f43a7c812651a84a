//! The keys of a document that say where calls go.

use std::time::Duration;

use serde::Deserialize;

use crate::config::Registry;
use crate::config::document::{Fault, Node};
use crate::policy::words::BALANCERS;
use crate::policy::{ByMetadata, check_weight};
use crate::{Breaker, CircuitBreaker, EndpointOverride, Labels, Policy, Rule};

pub(super) fn read_top(root: &Node, policy: &mut Policy, registry: &Registry) -> Result<(), Fault> {
    let mut top = Rule::default();
    read_rule(root, &mut top, registry)?;
    (policy.balancer, policy.hash, policy.picker) = (top.balancer, top.hash, top.picker);
    policy.breaker = root.get("breaker").map(breaker).transpose()?;
    policy.health_check = root.field("health_check")?;
    policy.prefer = root.field("prefer")?.unwrap_or_default();
    let endpoints = root.child("endpoints");
    for address in endpoints.entries()?.keys() {
        let Some(table) = endpoints.get(address) else { continue };
        *policy.endpoint(address) = endpoint(table)?;
    }
    Ok(())
}

/// Reads `balancer`, which is a word or a table.
pub(super) fn read_rule(table: &Node, rule: &mut Rule, registry: &Registry) -> Result<(), Fault> {
    const KEYS: [&str; 3] = ["hash", "custom", "fallback"];
    let Some(balancer) = table.get("balancer") else { return Ok(()) };
    let Ok(entries) = balancer.entries() else {
        rule.balancer = Some(balancer.choice(BALANCERS)?);
        return Ok(());
    };
    if let Some((key, node)) = entries.iter().find(|(key, _)| !KEYS.contains(&key.as_str())) {
        return Err(Fault::unknown("key", key, KEYS.iter()).or_at(node.offset));
    }
    rule.balancer = balancer.get("fallback").map(|word| word.choice(BALANCERS)).transpose()?;
    match (balancer.get("hash"), balancer.get("custom")) {
        (Some(hash), None) => {
            let name = hash.decode()?;
            ByMetadata::new(name).map_err(|refusal| hash.fault(refusal))?;
            rule.hash = Some(name.to_owned());
        }
        (None, Some(custom)) => {
            let picker = registry.find_picker(custom.decode()?);
            rule.picker = Some(picker.map_err(|fault| fault.or_at(custom.offset))?);
        }
        (Some(_), Some(second)) => return Err(second.fault("give `hash` or `custom`, not both")),
        (None, None) => return Err(balancer.fault("the key `hash` or `custom` is missing")),
    }
    Ok(())
}

fn endpoint(node: &Node) -> Result<EndpointOverride, Fault> {
    #[derive(Deserialize)]
    struct Table {
        weight: Option<f64>,
        labels: Option<Labels>,
    }
    let Table { weight, labels } = node.decode()?;
    weight.map_or(Ok(()), check_weight).map_err(|refusal| node.child("weight").fault(refusal))?;
    Ok(EndpointOverride { weight, labels: labels.unwrap_or_default() })
}

/// The key of `table` behind a refusal of `field`.
pub(super) fn find_key<'a>(table: &'a Node, field: &str) -> Option<&'a Node> {
    table.child("breaker").get(field.strip_prefix("breaker.")?)
}

fn breaker(node: &Node) -> Result<Breaker, Fault> {
    #[derive(Deserialize)]
    struct Table {
        failures: Option<u32>,
        cool_down: Option<Duration>,
    }
    if node.is_word("off") {
        return Ok(Breaker::Off);
    }
    if node.entries().is_err() {
        return Err(node.fault("expected \"off\", or a table with `failures` and `cool_down`"));
    }
    let (table, default) = (node.decode::<Table>()?, CircuitBreaker::default());
    Ok(Breaker::On(CircuitBreaker {
        failures: table.failures.unwrap_or(default.failures),
        cool_down: table.cool_down.unwrap_or(default.cool_down),
    }))
}
