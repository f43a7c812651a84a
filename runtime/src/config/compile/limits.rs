//! A document's `limits`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::document::{Fault, Node, Value};
use crate::policy::limits::check_concurrency;
use crate::{KeyLimits, KeyedLimits, LimitKey, Limits, Rule};

/// Reads the `limits` of the top level, or of a rule.
pub(super) fn read(table: &Node, rule: &mut Rule) -> Result<(), Fault> {
    let node = table.child("limits");
    if let Value::Text(_) = node.value {
        rule.limits = node.choice(&[("none", Limits::EXEMPT)])?;
    } else {
        (rule.limits, rule.keyed_limits) = (limits(node)?, keyed_limits(node)?);
    }
    Ok(())
}

/// The key of `table` behind a refusal of the limits' `field`.
pub(super) fn find_key<'a>(table: &'a Node, field: &str) -> Option<&'a Node> {
    table.child("limits").get(field)
}

fn limits(node: &Node) -> Result<Limits, Fault> {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "some keys are read from their nodes, which have places")]
    struct Table {
        concurrency: Option<IgnoredAny>,
        queue: Option<u32>,
        queue_timeout: Option<IgnoredAny>,
        rate: Option<f64>,
        burst: Option<u32>,
        key: Option<IgnoredAny>,
        per_key: Option<IgnoredAny>,
        keys: Option<IgnoredAny>,
    }
    let Table { queue, rate, burst, .. } = node.decode()?;
    let concurrency = node.get("concurrency").map_or(Ok(None), concurrency)?;
    let queue_timeout = node.timeout("queue_timeout")?.flatten();
    Ok(Limits { concurrency, queue: queue.unwrap_or(0), queue_timeout, rate, burst })
}

fn concurrency(node: &Node) -> Result<Option<u32>, Fault> {
    if let Value::Text(_) = node.value {
        let auto = Limits::AUTO.concurrency.filter(|_| node.is_word("auto"));
        return auto.map(Some).ok_or_else(|| node.fault("expected a whole number or `auto`"));
    }
    // Checked here, so that no number passes for `auto`.
    let calls = Some(node.decode()?);
    check_concurrency(calls).map(|()| calls).map_err(|refusal| node.fault(refusal))
}

fn keyed_limits(node: &Node) -> Result<Option<KeyedLimits>, Fault> {
    let Some(key) = node.get("key") else {
        let stray = ["per_key", "keys"].into_iter().find_map(|it| Some((it, node.get(it)?)));
        return stray.map_or(Ok(None), |(name, stray)| {
            Err(stray.fault(format_args!("`{name}` needs a `key`, which tells calls apart")))
        });
    };
    let mut keyed = KeyedLimits::new(limit_key(key)?);
    keyed.per_key = key_limits(node.child("per_key"), KeyLimits::default())?;
    let named = node.child("keys");
    for name in named.entries()?.keys() {
        *keyed.key_mut(name) = key_limits(named.child(name), keyed.per_key)?;
    }
    Ok(Some(keyed))
}

fn limit_key(node: &Node) -> Result<LimitKey, Fault> {
    #[derive(Deserialize)]
    struct Table {
        metadata: String,
    }
    match &node.value {
        Value::Table(_) => Ok(LimitKey::Metadata(node.decode::<Table>()?.metadata)),
        _ if node.is_word("peer-ip") => Ok(LimitKey::PeerIp),
        _ if node.is_word("peer-identity") => Ok(LimitKey::PeerIdentity),
        _ => Err(node.fault(r#"expected `peer-ip`, `peer-identity` or `key.metadata = "NAME"`"#)),
    }
}

/// Checks them here too, where the place of each field is known.
fn key_limits(node: &Node, wider: KeyLimits) -> Result<KeyLimits, Fault> {
    #[derive(Deserialize)]
    struct Table {
        weight: Option<f64>,
        concurrency: Option<u32>,
        rate: Option<f64>,
        burst: Option<u32>,
    }
    let Table { weight, concurrency, rate, burst } = node.decode()?;
    let own = KeyLimits { weight, concurrency, rate, burst };
    own.or(wider).validate().map(|()| own).map_err(|refusal| node.blame(&refusal))
}
