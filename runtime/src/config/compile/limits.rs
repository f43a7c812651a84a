//! A document's `limits`.

use serde::Deserialize;

use crate::config::document::{Fault, Node};
use crate::{Limits, Rule};

/// Reads the `limits` of the top level, or of a rule.
pub(super) fn read(table: &Node, rule: &mut Rule) -> Result<(), Fault> {
    rule.limits = limits(table.child("limits"))?;
    Ok(())
}

/// The key of `table` behind a refusal of the limits' `field`.
pub(super) fn find_key<'a>(table: &'a Node, field: &str) -> Option<&'a Node> {
    table.child("limits").get(field)
}

fn limits(node: &Node) -> Result<Limits, Fault> {
    #[derive(Deserialize)]
    struct Table {
        concurrency: Option<u32>,
        queue: Option<u32>,
        #[serde(rename = "queue_timeout")]
        _queue_timeout: Option<serde::de::IgnoredAny>,
        rate: Option<f64>,
        burst: Option<u32>,
    }
    let Table { concurrency, queue, rate, burst, .. } = node.decode()?;
    let queue_timeout = node.timeout("queue_timeout")?.flatten();
    Ok(Limits { concurrency, queue: queue.unwrap_or(0), queue_timeout, rate, burst })
}
