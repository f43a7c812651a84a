//! A document's `rollout`, which says how its policy is published and is no part of it.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Rollout;
use crate::config::document::{Fault, Node};

pub(in crate::config) fn read(root: &Node) -> Result<Option<Rollout>, Fault> {
    #[derive(Deserialize)]
    struct Table {
        shares: Option<Vec<f64>>,
        step: Option<Duration>,
        min_calls: Option<u32>,
        tolerance: Option<f64>,
        #[serde(rename = "ignore")]
        _ignore: Option<IgnoredAny>,
    }
    let Some(node) = root.get("rollout") else { return Ok(None) };
    let (table, default) = (node.decode::<Table>()?, Rollout::default());
    let rollout = Rollout {
        shares: table.shares.unwrap_or(default.shares),
        step: table.step.unwrap_or(default.step),
        min_calls: table.min_calls.unwrap_or(default.min_calls),
        tolerance: table.tolerance.unwrap_or(default.tolerance),
        ignore: node.get("ignore").map_or(Ok(default.ignore), Node::codes)?,
    };
    rollout.validate().map_err(|refusal| node.blame(&refusal))?;
    Ok(Some(rollout))
}
