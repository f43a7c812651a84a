//! From a policy back to a document. Equal policies give equal documents, however they were made.

mod chains;
mod installed;
mod limits;
mod retry;
mod routing;

use std::time::Duration;

use serde_json::{Value as Json, json};

pub(crate) use self::installed::Installed;
use super::compile::Products;
use super::document::Node;
use super::document::duration::format as duration;
use super::parts::TOP;
use crate::engine::top_as_rule;
use crate::policy::words::{TELEMETRY, word};
use crate::{Policy, Rule};

#[derive(Default)]
pub(crate) struct Written {
    /// It has the settings' values.
    pub(crate) document: Node,
    /// What the document names and no factory made.
    pub(crate) installed: Installed,
    /// The products that the policy still has.
    pub(crate) in_use: Products,
}

/// `products` were made for `document`, which supplies the names and settings that a policy forgets.
/// What code installed keeps the name that it had in `earlier`.
pub(crate) fn write(
    policy: &Policy,
    document: &Node,
    products: &Products,
    earlier: &Installed,
) -> Written {
    let (written, settings) = Default::default();
    let mut writer = Writer { policy, document, products, earlier, written, settings };
    let mut document = Node::from(writer.top());
    for (path, settings) in writer.settings {
        *document.reach(&path) = settings;
    }
    Written { document, ..writer.written }
}

struct Writer<'a> {
    policy: &'a Policy,
    document: &'a Node,
    products: &'a Products,
    earlier: &'a Installed,
    written: Written,
    /// Kept apart from the rest, since a JSON value cannot hold every setting exactly.
    settings: Vec<(Vec<String>, Node)>,
}

impl<'a> Writer<'a> {
    fn top(&mut self) -> Json {
        let policy = self.policy;
        let mut table = self.scope(TOP, &top_as_rule(policy));
        table["version"] = json!(1);
        table["label"] = json!(policy.label);
        table["headers_commit_calls"] = json!(unless(policy.headers_commit_calls, false));
        table["end_older_calls"] = json!(policy.end_older_calls.map(duration));
        routing::write_top(policy, &mut table);
        for (pattern, rule) in &policy.methods {
            table["methods"][pattern] = self.scope(pattern, rule);
        }
        table
    }

    /// The keys that the top level and a rule have in common.
    fn scope(&mut self, scope: &str, rule: &Rule) -> Json {
        self.copy_settings(scope);
        let timeout = |timeout: Option<Duration>| timeout.map_or("none".to_owned(), duration);
        json!({
            "interceptors": self.chain(scope, "interceptors", &rule.interceptors),
            "attempt_interceptors":
                self.chain(scope, "attempt_interceptors", &rule.attempt_interceptors),
            "retry": rule.retry.as_ref().map(|retry| self.retry(scope, retry)),
            "timeout": rule.timeout.map(timeout),
            "max_timeout": rule.max_timeout.map(timeout),
            "max_timeout_covers_streams": unless(rule.max_timeout_covers_streams, false),
            "wait_for_ready": rule.wait_for_ready,
            "limits": limits::write(&rule.limits, rule.keyed_limits.as_ref()),
            "balancer": self.balancer(rule),
            "telemetry": word(TELEMETRY, rule.telemetry),
        })
    }

    /// The earlier document's top level, or its rule.
    fn table(&self, scope: &str) -> &'a Node {
        if scope == TOP { self.document } else { self.document.child("methods").child(scope) }
    }

    fn put(&mut self, scope: &str, keys: &[&str], settings: Node) {
        let rule = if scope == TOP { &[][..] } else { &["methods", scope][..] };
        self.settings.push((rule.iter().chain(keys).map(|it| it.to_string()).collect(), settings));
    }
}

fn unless<T: PartialEq>(value: T, default: T) -> Option<T> {
    (value != default).then_some(value)
}
