//! A document's lists of interceptors, and their settings.

use crate::Chain;
use crate::config::Registry;
use crate::config::document::{FROM_CODE, Fault, Node};
use crate::config::parts::{Parts, check_is_given};
use crate::interceptor::Side;
use crate::policy::{service_pattern, split_path};

const LISTS: [&str; 2] = ["interceptors", "attempt_interceptors"];

/// The names in the list at `key`, each with its place.
fn names<'a>(table: &'a Node, key: &str) -> Result<Vec<(&'a str, &'a Node)>, Fault> {
    let items = table.get(key).map_or(Ok(&[][..]), Node::list)?;
    items.iter().map(|item| Ok((item.decode()?, item))).collect()
}

pub(super) fn check_lists(root: &Node, table: &Node, registry: &Registry) -> Result<(), Fault> {
    for names in [names(table, "interceptors")?, names(table, "attempt_interceptors")?] {
        for (index, (name, item)) in names.iter().enumerate() {
            if !root.child("settings").child(name).is_marker(FROM_CODE) {
                registry.interceptors.find(name).map_err(|fault| fault.or_at(item.offset))?;
            }
            if names[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(item.fault(format_args!("`{name}` is listed twice")));
            }
        }
    }
    Ok(())
}

pub(super) fn check_required(root: &Node, registry: &Registry, side: Side) -> Result<(), Fault> {
    let Some(required) = &registry.required else { return Ok(()) };
    let check = |key: &str, required: &[String], remark: &str| {
        let listed = names(root, key)?;
        let missing = required.iter().find(|name| !listed.iter().any(|(it, _)| it == name));
        missing.map_or(Ok(()), |name| {
            let reason = format_args!("`{name}` is required by the application{remark}");
            Err(root.child(key).fault(reason))
        })
    };
    check("interceptors", &required.interceptors, "")?;
    // One registry may serve both sides.
    let per_attempt = if side == Side::Client { &required.attempt_interceptors[..] } else { &[] };
    check("attempt_interceptors", per_attempt, ", in `attempt_interceptors`")
}

pub(super) fn read(table: &Node, key: &str, parts: &mut Parts<'_>) -> Result<Chain, Fault> {
    let mut chain = Chain::new();
    for (name, item) in names(table, key)? {
        let instance = parts.instance(name).map_err(|fault| fault.or_at(item.offset))?;
        chain.append(&instance.made.chain);
    }
    Ok(chain)
}

/// Settings are checked even if no list names their interceptor yet.
pub(super) fn check_settings(table: &Node, registry: &Registry) -> Result<(), Fault> {
    let all = table.child("settings");
    for name in all.entries()?.keys().filter(|name| !all.child(name).is_marker(FROM_CODE)) {
        let settings = all.child(name);
        check_is_given(settings)?;
        (registry.interceptors.find(name).and_then(|factory| (factory.check)(settings)))
            .map_err(|fault| fault.or_at(settings.offset))?;
    }
    Ok(())
}

/// Refuses a rule's settings that would seem to change an interceptor of a wider chain.
pub(super) fn check_own_settings(root: &Node, pattern: &str) -> Result<(), Fault> {
    let rules = root.child("methods");
    let service = split_path(pattern).map(|(service, _)| service_pattern(service));
    let (rule, service) = (rules.child(pattern), rules.child(&service.unwrap_or_default()));
    let lists = |table: &Node, name: &str| {
        LISTS.iter().flat_map(|key| names(table, key)).flatten().any(|(it, _)| it == name)
    };
    for (name, settings) in rule.child("settings").entries()? {
        if !lists(rule, name) && (lists(root, name) || lists(service, name)) {
            return Err(settings.fault(format_args!(
                "a rule's settings are for its own lists, and `{name}` is only in a wider one"
            )));
        }
    }
    Ok(())
}
