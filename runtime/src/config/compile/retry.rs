//! A document's `retry` table.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::Registry;
use crate::config::document::{Fault, Node};
use crate::{Retry, RetryOptions, Throttle};

#[derive(Deserialize)]
struct Table {
    mode: Mode,
    max_attempts: Option<u32>,
    initial_backoff: Option<Duration>,
    max_backoff: Option<Duration>,
    jitter_ratio: Option<f64>,
    throttle: Option<ThrottleTable>,
    policy: Option<String>,
    #[serde(rename = "settings")]
    _settings: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Disabled,
    BuiltIn,
    Custom,
}

#[derive(Deserialize)]
struct ThrottleTable {
    max_tokens: u32,
    token_ratio: f64,
}

/// A custom policy, and what it was made from.
#[derive(Clone)]
pub(super) struct CustomInstance {
    pub(super) name: String,
    pub(super) settings: Node,
    retry: Retry,
}

pub(super) fn compile(
    node: &Node,
    registry: &Registry,
    previous: Option<&CustomInstance>,
) -> Result<(Retry, Option<CustomInstance>), Fault> {
    let (table, default) = (node.decode::<Table>()?, RetryOptions::default());
    let max_attempts = table.max_attempts.unwrap_or(default.max_attempts);
    let throttle = (table.throttle)
        .map(|ThrottleTable { max_tokens, token_ratio }| Throttle { max_tokens, token_ratio });
    match table.mode {
        // Any key may stay, so that changing one word turns retry off in an incident.
        Mode::Disabled => Ok((Retry::Disabled, None)),
        Mode::BuiltIn => {
            refuse(node, &["policy", "settings"], "custom")?;
            let options = RetryOptions {
                max_attempts,
                initial_backoff: table.initial_backoff.unwrap_or(default.initial_backoff),
                max_backoff: table.max_backoff.unwrap_or(default.max_backoff),
                jitter_ratio: table.jitter_ratio.unwrap_or(default.jitter_ratio),
                throttle,
                ..default
            };
            Ok((Retry::BuiltIn(options), None))
        }
        Mode::Custom => {
            refuse(node, &["initial_backoff", "max_backoff", "jitter_ratio"], "built-in")?;
            let name = table.policy.ok_or_else(|| node.fault("the key `policy` is missing"))?;
            let instance = custom(name, node, registry, previous)?;
            let mut retry = instance.retry.clone();
            if let Retry::Custom(custom) = &mut retry {
                (custom.max_attempts, custom.throttle) = (max_attempts, throttle);
            }
            Ok((retry, Some(instance)))
        }
    }
}

fn custom(
    name: String,
    node: &Node,
    registry: &Registry,
    previous: Option<&CustomInstance>,
) -> Result<CustomInstance, Fault> {
    let settings = node.child("settings");
    if let Some(unchanged) = previous.filter(|old| old.name == name && old.settings == *settings) {
        return Ok(unchanged.clone());
    }
    let retry = (registry.find_retry_policy(&name).and_then(|make| make(settings)))
        .map_err(|fault| fault.or_at(node.child("policy").offset))?;
    Ok(CustomInstance { name, settings: settings.clone(), retry })
}

/// Refuses keys that would have no effect.
fn refuse(node: &Node, keys: &[&str], their_mode: &str) -> Result<(), Fault> {
    let stray = keys.iter().find_map(|key| node.get(key));
    stray.map_or(Ok(()), |key| Err(key.fault(format_args!("needs `mode = \"{their_mode}\"`"))))
}
