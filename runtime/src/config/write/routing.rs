//! The keys that say where calls go.

use serde_json::{Value as Json, json};

use super::{Writer, duration, unless};
use crate::policy::words::{BALANCERS, word};
use crate::{Breaker, CircuitBreaker, EndpointOverride, Labels, Policy, Rule};

impl Writer<'_> {
    pub(super) fn balancer(&mut self, rule: &Rule) -> Json {
        let (names, earlier) = (&mut self.written.installed.pickers, &self.earlier.pickers);
        let custom = rule.picker.as_ref().map(|it| names.name(it, it.name(), earlier, |_| false));
        match (word(BALANCERS, rule.balancer), &rule.hash, custom) {
            (word, None, None) => json!(word),
            (word, hash, custom) => json!({ "hash": hash, "custom": custom, "fallback": word }),
        }
    }
}

pub(super) fn write_top(policy: &Policy, table: &mut Json) {
    let labels = |labels: &Labels| json!(unless(labels, &Labels::new()));
    table["breaker"] = json!(policy.breaker.map(breaker));
    table["health_check"] = json!(policy.health_check);
    table["prefer"] = labels(&policy.prefer);
    for (address, EndpointOverride { weight, labels: own }) in &policy.endpoints {
        table["endpoints"][address] = json!({ "weight": weight, "labels": labels(own) });
    }
}

fn breaker(breaker: Breaker) -> Json {
    match breaker {
        Breaker::Off => json!("off"),
        Breaker::On(CircuitBreaker { failures, cool_down }) => {
            json!({ "failures": failures, "cool_down": duration(cool_down) })
        }
    }
}
