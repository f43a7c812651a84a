//! Which keys a document may have, and which of them is behind a refusal.

use super::{limits, routing};
use crate::config::Error;
use crate::config::document::{Document, Fault, Node, Value};
use crate::interceptor::Side;

/// A key, and the one side that it is for if it is not for both.
type Key = (&'static str, Option<Side>);

const CLIENT: Option<Side> = Some(Side::Client);

const TOP: &[Key] = &[
    ("version", None),
    ("interceptors", None),
    ("settings", None),
    ("retry", CLIENT),
    ("timeout", None),
    ("max_timeout", None),
    ("attempt_interceptors", CLIENT),
    ("methods", None),
    ("limits", None),
    ("wait_for_ready", CLIENT),
    ("balancer", CLIENT),
    ("breaker", CLIENT),
    ("health_check", CLIENT),
    ("label", None),
    ("telemetry", None),
    ("endpoints", CLIENT),
    ("prefer", CLIENT),
    ("end_older_calls", Some(Side::Server)),
    ("rollout", None),
    ("headers_commit_calls", CLIENT),
    ("max_timeout_covers_streams", CLIENT),
];

const RULE: &[Key] = &[
    ("interceptors", None),
    ("retry", CLIENT),
    ("timeout", None),
    ("max_timeout", None),
    ("attempt_interceptors", CLIENT),
    ("limits", None),
    ("wait_for_ready", CLIENT),
    ("balancer", CLIENT),
    ("telemetry", None),
    ("settings", None),
    ("max_timeout_covers_streams", CLIENT),
];

/// Keys of the top level that are for editors and for the `retune` command, and set nothing.
const NOTES: [&str; 2] = ["$schema", "member"];

/// The version comes first, since another version may have other keys.
pub(in crate::config) fn check_version(root: &Node) -> Result<(), Fault> {
    if !root.entries().is_ok_and(|entries| !entries.is_empty()) {
        return Err(root.fault("it is empty; the least is `version = 1` and `interceptors = []`"));
    }
    match root.get("version") {
        Some(Node { value: Value::Integer(1), .. }) => Ok(()),
        Some(other) => Err(other.fault("the only version is 1, without quotes")),
        None => Err(root.fault("`version = 1` is missing from the top level")),
    }
}

pub(super) fn check_top(root: &Node, side: Side) -> Result<(), Fault> {
    check_version(root)?;
    if let Some(key) = root.get("channels").or(root.get("servers")) {
        return Err(key.fault("a group's document needs `attach_group`"));
    }
    NOTES.iter().try_for_each(|key| root.field::<&str>(key).map(drop))?;
    let tables = ["retry", "limits", "breaker"].map(|key| root.child(key));
    let strayed = tables.iter().find_map(|table| table.get("interceptors"));
    if let (None, Some(key)) = (root.get("interceptors"), strayed) {
        return Err(key.fault("`interceptors` is a top-level key, so it goes above any `[table]`"));
    }
    check(root, TOP, &NOTES, side)?;
    match root.entries()?.get("interceptors") {
        Some(list) => list.decode::<Vec<&str>>().map(drop),
        None => Err(root.fault("the key `interceptors` is missing from the top level")),
    }
}

pub(super) fn check_rule(rule: &Node, side: Side) -> Result<(), Fault> {
    check(rule, RULE, &[], side)
}

/// Checks the keys of one part of a group's document, which need not be complete.
pub(in crate::config) fn check_keys(part: &Node, side: Side) -> Result<(), Fault> {
    // The version is the group's.
    check(part, &TOP[1..], &[], side)
}

fn check(table: &Node, keys: &[Key], notes: &[&str], side: Side) -> Result<(), Fault> {
    let retry = table.child("retry");
    let listed = table.get("methods").filter(|methods| methods.list().is_ok());
    let is_of_paths =
        |list: &&Node| list.decode::<Vec<&str>>().is_ok_and(|paths| !paths.is_empty());
    if let Some(rules) = listed.filter(|list| !is_of_paths(list)) {
        let example = r#"`methods."/package.Service/Method".timeout = "1s"`"#;
        return Err(rules.fault(format_args!("rules are a table and not a list, as in {example}")));
    }
    let declarations = [table.get("idempotent"), retry.get("idempotent"), retry.get("methods")];
    if let Some(key) = declarations.into_iter().chain([listed]).flatten().next() {
        return Err(
            key.fault("no document can declare methods idempotent; `Methods` does, in code")
        );
    }
    let choices =
        || keys.iter().filter(|(_, only)| only.is_none_or(|it| it == side)).map(|(key, _)| key);
    for (key, node) in table.entries()? {
        match keys.iter().find(|(known, _)| known == key) {
            None if notes.contains(&key.as_str()) => {}
            None => return Err(Fault::unknown("key", key, choices()).or_at(node.offset)),
            Some((_, Some(only))) if *only != side && node.value != Value::Null => {
                let reason = format!("`{key}` is for {}s only", only.name());
                return Err(match key.as_str() {
                    "retry" => node.fault(format_args!("a server never retries; {reason}")),
                    _ => node.fault(reason).offering(choices()),
                });
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Finds the key behind the runtime's refusal of a policy.
pub(in crate::config) fn explain_refusal(document: &Document, refusal: crate::Error) -> Error {
    use crate::Error::{InRule, InvalidRule, RetryNeedsMethods, Stopped, Superseded};

    let (root, rules) = (&document.root, document.root.child("methods"));
    document.explain(&match refusal {
        Stopped => return Error::Stopped,
        Superseded { .. } => return Error::Overtaken,
        InRule { pattern, cause } => blame_field(rules.child(&pattern), &cause),
        InvalidRule { pattern, reason } => rules.child(&pattern).fault(reason),
        RetryNeedsMethods => {
            let rules = rules.entries().into_iter().flat_map(|rules| rules.values());
            let mut tables = [root].into_iter().chain(rules).filter_map(|it| it.get("retry"));
            tables.find(|it| !it.child("mode").is_word("disabled")).unwrap_or(root).fault(refusal)
        }
        _ => blame_field(root, &refusal),
    })
}

/// Finds the key with the refused field's name. If the document has no such key, the refused value
/// is one of `retry`'s defaults.
fn blame_field(scope: &Node, refusal: &crate::Error) -> Fault {
    let retry = scope.child("retry");
    let tables = [scope, retry, retry.child("throttle")];
    let key = match refusal {
        crate::Error::Invalid { field, .. } => {
            (tables.into_iter().find_map(|table| table.get(field)))
                .or_else(|| limits::find_key(scope, field))
                .or_else(|| routing::find_key(scope, field))
        }
        _ => None,
    };
    key.unwrap_or(retry).fault(refusal).or_at(scope.offset)
}
