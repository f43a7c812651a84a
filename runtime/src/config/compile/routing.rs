//! The keys of a document that say where calls go.

use std::time::Duration;

use serde::Deserialize;

use crate::config::Registry;
use crate::config::document::{Fault, Node};
use crate::{Balancer, Breaker, CircuitBreaker, Policy, Rule};

pub(in crate::config) const BALANCERS: &[(&str, Balancer)] = &[
    ("least-loaded", Balancer::LeastLoaded),
    ("round-robin", Balancer::RoundRobin),
    ("pick-first", Balancer::PickFirst),
];

pub(super) fn read_top(
    root: &Node,
    policy: &mut Policy,
    _registry: &Registry,
) -> Result<(), Fault> {
    policy.balancer = root.get("balancer").map(|word| word.choice(BALANCERS)).transpose()?;
    policy.breaker = root.get("breaker").map(breaker).transpose()?;
    policy.health_check = root.field("health_check")?;
    Ok(())
}

pub(super) fn read_rule(
    _table: &Node,
    _rule: &mut Rule,
    _registry: &Registry,
) -> Result<(), Fault> {
    Ok(())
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
