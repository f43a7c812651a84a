//! A `retry` table. What has its default is left out, so that `mode` alone can be changed.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Writer, duration, unless};
use crate::config::document::{FROM_CODE, Node};
use crate::wire::status;
use crate::{Codes, CustomRetry, HedgeOptions, Retry, RetryOptions};

impl Writer<'_> {
    pub(super) fn retry(&mut self, scope: &str, retry: &Retry) -> Json {
        let mut table = match retry {
            Retry::Disabled => return json!({ "mode": "disabled" }),
            Retry::BuiltIn(options) => built_in(options),
            Retry::Hedged(options) => hedged(options),
            Retry::Custom(custom) => self.custom(scope, custom),
        };
        let bounds = retry.bounds();
        table["max_attempts"] = json!(bounds.max_attempts);
        table["attempt_timeout"] = json!(bounds.attempt_timeout.map(duration));
        table["throttle"] = json!(bounds.throttle.map(|throttle| {
            json!({ "max_tokens": throttle.max_tokens, "token_ratio": throttle.token_ratio })
        }));
        table
    }

    fn custom(&mut self, scope: &str, CustomRetry { policy, .. }: &CustomRetry) -> Json {
        let is_it =
            |retry: &Retry| matches!(retry, Retry::Custom(it) if Arc::ptr_eq(&it.policy, policy));
        let made = self.products.custom_policies.iter().find(|(_, (_, retry))| is_it(retry));
        let (name, settings) = match made {
            Some((key, made)) => {
                self.written.in_use.custom_policies.insert(key.clone(), made.clone());
                (key.0.clone(), made.0.clone())
            }
            None => {
                let (names, earlier) =
                    (&mut self.written.installed.retry_policies, &self.earlier.retry_policies);
                (names.name(policy, policy.name(), earlier, |_| false), Node::text(FROM_CODE))
            }
        };
        if settings != Node::default() {
            self.put(scope, &["retry", "settings"], settings);
        }
        json!({ "mode": "custom", "policy": name })
    }
}

fn built_in(options: &RetryOptions) -> Json {
    let default = RetryOptions::default();
    json!({
        "mode": "built-in",
        "codes": codes(options.codes),
        "initial_backoff": unless(options.initial_backoff, default.initial_backoff).map(duration),
        "max_backoff": unless(options.max_backoff, default.max_backoff).map(duration),
        "multiplier": unless(options.multiplier, default.multiplier),
        "jitter_ratio": unless(options.jitter_ratio, default.jitter_ratio),
    })
}

fn hedged(options: &HedgeOptions) -> Json {
    let default = HedgeOptions::default();
    json!({
        "mode": "hedged",
        "codes": codes(options.codes),
        "delay": unless(options.delay, default.delay).map(duration),
        "budget_ratio": unless(options.budget_ratio, default.budget_ratio),
    })
}

fn codes(codes: Codes) -> Option<Vec<&'static str>> {
    unless(codes, Codes::default()).map(|codes| codes.iter().map(status::name).collect())
}
