//! A `limits` table.

use serde_json::{Value as Json, json};

use super::{duration, unless};
use crate::{KeyLimits, KeyedLimits, LimitKey, Limits};

pub(super) fn write(limits: &Limits, keyed: Option<&KeyedLimits>) -> Json {
    if limits.is_exempt() {
        return json!("none");
    }
    if *limits == Limits::default() && keyed.is_none() {
        return Json::Null;
    }
    let Limits { concurrency, queue, queue_timeout, rate, burst } = *limits;
    let mut table = json!({
        "concurrency": if limits.is_auto() { json!("auto") } else { json!(concurrency) },
        "queue": unless(queue, 0),
        "queue_timeout": queue_timeout.map(duration),
        "rate": rate,
        "burst": burst,
    });
    if let Some(KeyedLimits { key, per_key, keys }) = keyed {
        table["key"] = match key {
            LimitKey::Metadata(name) => json!({ "metadata": name }),
            LimitKey::PeerIp => json!("peer-ip"),
            LimitKey::PeerIdentity => json!("peer-identity"),
        };
        table["per_key"] = json!(unless(per_key, &KeyLimits::default()).map(key_limits));
        for (name, own) in keys {
            table["keys"][name] = key_limits(own);
        }
    }
    table
}

fn key_limits(KeyLimits { weight, concurrency, rate, burst }: &KeyLimits) -> Json {
    json!({ "weight": weight, "concurrency": concurrency, "rate": rate, "burst": burst })
}
