//! A document's `retry` tables.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::Registry;
use crate::config::document::{Fault, Node};
use crate::config::parts::check_is_given;
use crate::{HedgeOptions, Retry, RetryOptions, Throttle};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disabled,
    BuiltIn,
    Custom,
    Hedged,
}

const MODES: &[(&str, Mode)] = &[
    ("disabled", Mode::Disabled),
    ("built-in", Mode::BuiltIn),
    ("custom", Mode::Custom),
    ("hedged", Mode::Hedged),
];

const EVERY_MODE: &[Mode] = &[Mode::BuiltIn, Mode::Custom, Mode::Hedged];

/// Each key, and the modes in which it has an effect.
const KEYS: &[(&str, &[Mode])] = &[
    ("mode", EVERY_MODE),
    ("max_attempts", EVERY_MODE),
    ("attempt_timeout", EVERY_MODE),
    ("throttle", EVERY_MODE),
    ("codes", &[Mode::BuiltIn, Mode::Hedged]),
    ("initial_backoff", &[Mode::BuiltIn]),
    ("max_backoff", &[Mode::BuiltIn]),
    ("multiplier", &[Mode::BuiltIn]),
    ("jitter_ratio", &[Mode::BuiltIn]),
    ("delay", &[Mode::Hedged]),
    ("budget_ratio", &[Mode::Hedged]),
    ("policy", &[Mode::Custom]),
    ("settings", &[Mode::Custom]),
];

#[derive(Deserialize)]
struct ThrottleTable {
    max_tokens: u32,
    token_ratio: f64,
}

/// Custom policies, by their name and the text of their settings.
pub(in crate::config) type CustomPolicies = BTreeMap<(String, String), (Node, Retry)>;

/// Reads one document's tables, and reuses each custom policy whose settings have not changed.
pub(super) struct Retries<'a> {
    registry: &'a Registry,
    previous: &'a CustomPolicies,
    made: CustomPolicies,
}

impl<'a> Retries<'a> {
    pub(super) fn new(registry: &'a Registry, previous: &'a CustomPolicies) -> Self {
        Self { registry, previous, made: CustomPolicies::new() }
    }

    pub(super) fn into_made(self) -> CustomPolicies {
        self.made
    }

    pub(super) fn compile(&mut self, table: &Node) -> Result<Retry, Fault> {
        let mode = mode(table)?;
        // Every key is read in every mode, so that a fault shows before retry is turned back on.
        let max_attempts = table.field("max_attempts")?;
        let attempt_timeout = table.timeout("attempt_timeout")?.flatten();
        let throttle = (table.field("throttle")?)
            .map(|ThrottleTable { max_tokens, token_ratio }| Throttle { max_tokens, token_ratio });
        let codes = table.get("codes").map(Node::codes).transpose()?.unwrap_or_default();
        let default = RetryOptions::default();
        let built_in = RetryOptions {
            max_attempts: max_attempts.unwrap_or(default.max_attempts),
            initial_backoff: table.field("initial_backoff")?.unwrap_or(default.initial_backoff),
            max_backoff: table.field("max_backoff")?.unwrap_or(default.max_backoff),
            multiplier: table.field("multiplier")?.unwrap_or(default.multiplier),
            jitter_ratio: table.field("jitter_ratio")?.unwrap_or(default.jitter_ratio),
            codes,
            attempt_timeout,
            throttle,
        };
        let default = HedgeOptions::default();
        let hedged = HedgeOptions {
            max_attempts: max_attempts.unwrap_or(default.max_attempts),
            delay: table.field("delay")?.unwrap_or(default.delay),
            budget_ratio: table.field("budget_ratio")?.unwrap_or(default.budget_ratio),
            codes,
            attempt_timeout,
            throttle,
        };
        match (mode, table.field("policy")?) {
            (Mode::Disabled, _) => Ok(Retry::Disabled),
            (Mode::BuiltIn, _) => Ok(Retry::BuiltIn(built_in)),
            (Mode::Hedged, _) => Ok(Retry::Hedged(hedged)),
            (Mode::Custom, None) => Err(table.fault("the key `policy` is missing")),
            (Mode::Custom, Some(name)) => {
                let mut retry = self.custom(name, table)?;
                if let Retry::Custom(custom) = &mut retry {
                    custom.max_attempts = built_in.max_attempts;
                    (custom.attempt_timeout, custom.throttle) = (attempt_timeout, throttle);
                }
                Ok(retry)
            }
        }
    }

    fn custom(&mut self, name: &str, table: &Node) -> Result<Retry, Fault> {
        let settings = table.child("settings");
        let key = (name.to_owned(), settings.to_string());
        let retry = match self.made.get(&key).or_else(|| self.previous.get(&key)) {
            Some((_, same)) => same.clone(),
            None => (check_is_given(settings))
                .and_then(|()| self.registry.find_retry_policy(name)?(settings))
                .map_err(|fault| fault.or_at(table.child("policy").offset))?,
        };
        self.made.insert(key, (settings.clone(), retry.clone()));
        Ok(retry)
    }
}

/// Reads the mode, and refuses the keys that would have no effect in it.
fn mode(table: &Node) -> Result<Mode, Fault> {
    let keys = || KEYS.iter().map(|(key, _)| *key);
    if let Some((key, node)) = table.entries()?.iter().find(|(it, _)| !keys().any(|k| k == *it)) {
        return Err(Fault::unknown("key", key, keys()).or_at(node.offset));
    }
    let words = || MODES.iter().map(|(word, _)| word);
    let missing = || table.fault("the key `mode` is missing").offering(words());
    let mode = table.get("mode").ok_or_else(missing)?.choice(MODES)?;
    // Any key may stay, so that changing one word turns retry off in an incident.
    let fits = |modes: &[Mode]| mode == Mode::Disabled || modes.contains(&mode);
    let stray = KEYS.iter().find(|(key, modes)| !fits(modes) && table.get(key).is_some());
    let Some((key, modes)) = stray else { return Ok(mode) };
    let needed = MODES.iter().filter(|(_, mode)| modes.contains(mode));
    let needed: Vec<_> = needed.map(|(word, _)| format!("`mode = \"{word}\"`")).collect();
    let fitting = KEYS.iter().filter(|(_, modes)| fits(modes)).map(|(key, _)| key);
    Err(table.child(key).fault(format_args!("needs {}", needed.join(" or "))).offering(fitting))
}
