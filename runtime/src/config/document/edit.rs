//! Changes to single keys of a tree, and the differences between two trees.

use std::collections::{BTreeMap, BTreeSet};

use super::secrets::{FROM_CODE, HIDDEN, NOT_COMPARED, is_setting};
use super::tree::{Node, Value};
use super::{Fault, syntax};

/// The keys that lead to a value.
pub(crate) type Path = Vec<String>;

/// Sets or removes one key. The empty path is the whole document.
#[derive(Clone)]
pub(crate) struct Edit {
    pub(crate) path: Path,
    pub(crate) value: Option<Node>,
}

/// A key whose value differs between two trees.
pub(crate) struct Difference<'a> {
    pub(crate) path: Path,
    pub(crate) before: Option<&'a Node>,
    pub(crate) after: Option<&'a Node>,
}

impl Edit {
    /// Reads `KEY=VALUE`, or `KEY=` to remove the key. Both are TOML, which may have lost its quotes
    /// to a shell. An error never quotes the value.
    pub(crate) fn parse(assignment: &str) -> Result<Self, Fault> {
        let form = || Fault::new(None, "expected KEY=VALUE, such as `timeout=2s`");
        let (mut path, mut rest) = (Path::new(), assignment.trim_start());
        loop {
            let (key, after) = split_key(rest, &path).ok_or_else(form)?;
            path.push(key.to_owned());
            match after.trim_start().split_at_checked(1) {
                Some((".", after)) if path.len() < syntax::MAX_DEPTH => rest = after,
                Some(("=", value)) => return Ok(Self { value: parse_value(value.trim())?, path }),
                _ => return Err(form()),
            }
        }
    }

    /// Whether it gives any factory's settings, or changes a part of them.
    pub(crate) fn touches_settings(&self) -> bool {
        let mut root = Node::default();
        *root.reach(&self.path) = self.value.clone().unwrap_or_default();
        let is_inside = (0..self.path.len()).any(|length| is_setting(&self.path[..length]));
        is_inside || (self.value.is_some() && root.leaves().keys().any(|path| is_setting(path)))
    }

    pub(crate) fn apply(&self, root: &mut Node) {
        match &self.value {
            Some(value) => *root.reach(&self.path) = value.clone(),
            None if root.remove(&self.path) || self.path.iter().any(|it| it == "settings") => {}
            // A null sets nothing, and lets a misspelt key be refused.
            None => root.reach(&self.path).value = Value::Null,
        }
    }
}

/// Splits off the first key. A method's path and an address have dots of their own.
fn split_key<'a>(text: &'a str, parents: &[String]) -> Option<(&'a str, &'a str)> {
    if let Some(quote) = text.chars().next().filter(|it| matches!(it, '"' | '\'')) {
        return text[1..].split_once(quote);
    }
    let keys = text.split('=').next()?;
    let last_part = match parents {
        [parent] if parent == "methods" => keys.match_indices('/').nth(1).map(|(at, _)| at),
        [parent] if parent == "endpoints" => keys.rfind(':'),
        _ => None,
    };
    let from = last_part.unwrap_or(0);
    let (key, rest) = text.split_at(keys[from..].find('.').map_or(keys.len(), |dot| from + dot));
    Some((key.trim(), rest)).filter(|(key, _)| !key.is_empty())
}

fn parse_value(text: &str) -> Result<Option<Node>, Fault> {
    let as_text = |text: &str| Node::text(text.trim());
    let parsed = syntax::parse(&format!("value = {text}"), syntax::toml_or_json);
    let items = text.strip_prefix('[').and_then(|list| list.strip_suffix(']'));
    Ok(Some(match (parsed, items) {
        _ if text.is_empty() => return Ok(None),
        (Ok(table), _) if table.entries()?.len() == 1 => table.child("value").clone(),
        (_, Some(items)) if !items.contains(['[', '{', '"', '\'']) => {
            let items = items.trim_end().split_terminator(',').map(as_text);
            Node { offset: None, value: Value::List(items.collect()) }
        }
        (Err(fault), _) if text.starts_with(['[', '{', '"', '\'']) => return Err(fault),
        _ => as_text(text),
    }))
}

impl Node {
    /// The node at `path`, for which tables are made as needed.
    pub(crate) fn reach(&mut self, path: &[impl AsRef<str>]) -> &mut Node {
        let Some((key, rest)) = path.split_first() else { return self };
        if self.entries().is_err() {
            *self = Node::default();
        }
        let Value::Table(entries) = &mut self.value else { unreachable!("it was made a table") };
        entries.entry(key.as_ref().to_owned()).or_default().reach(rest)
    }

    /// Removes a key, and each table that this leaves empty. Returns whether the key was there.
    pub(crate) fn remove(&mut self, path: &[impl AsRef<str>]) -> bool {
        let (Some((key, rest)), Value::Table(entries)) = (path.split_first(), &mut self.value)
        else {
            return false;
        };
        let Some(inner) = entries.get_mut(key.as_ref()) else { return false };
        let was_there = rest.is_empty() || inner.remove(rest);
        if rest.is_empty() || (was_there && *inner == Node::default()) {
            entries.remove(key.as_ref());
        }
        was_there
    }

    /// Each value that is not a table with keys in it. One interceptor's settings are one value.
    pub(crate) fn leaves(&self) -> BTreeMap<Path, &Node> {
        let (mut leaves, mut pending) = (BTreeMap::new(), vec![(Path::new(), self)]);
        while let Some((path, node)) = pending.pop() {
            match &node.value {
                Value::Null => {}
                Value::Table(entries) if !entries.is_empty() && !is_setting(&path) => {
                    let inner = |key| path.iter().chain([key]).cloned().collect();
                    pending.extend(entries.iter().map(|(key, node)| (inner(key), node)));
                }
                _ => _ = leaves.insert(path, node),
            }
        }
        leaves
    }

    pub(crate) fn differences<'a>(&'a self, next: &'a Node) -> Vec<Difference<'a>> {
        let (before, after) = (self.leaves(), next.leaves());
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let both = paths.into_iter().map(|path| Difference {
            path: path.clone(),
            before: before.get(path).copied(),
            after: after.get(path).copied(),
        });
        both.filter(|it| it.before != it.after).collect()
    }

    /// One member's document, with a placeholder for each setting.
    pub(crate) fn masked(&self) -> Node {
        let mut masked = self.clone();
        for (path, node) in self.leaves() {
            masked.reach(&path).value = node.shown_at(&path).value;
        }
        masked
    }

    /// Puts the settings of `running` in place of their placeholders.
    pub(crate) fn unmask(&mut self, running: &Node) {
        for (path, setting) in running.leaves().into_iter().filter(|(path, _)| is_setting(path)) {
            if path.iter().fold(&*self, |node, key| node.child(key)).is_marker(HIDDEN) {
                let mut setting = setting.clone();
                // Its own places are in another text.
                setting.renumber(&mut || None);
                self.reach(&path).value = setting.value;
            }
        }
    }

    /// Makes each setting that `given` spells out differ from it, whatever its value.
    pub(crate) fn forget_settings_given_in(&mut self, given: &Node) {
        for (path, setting) in given.leaves().into_iter().filter(|(path, _)| is_setting(path)) {
            let is_spelt_out = !setting.is_marker(HIDDEN) && !setting.is_marker(FROM_CODE);
            if is_spelt_out && path.iter().try_fold(&*self, |node, key| node.get(key)).is_some() {
                *self.reach(&path) = Node::text(NOT_COMPARED);
            }
        }
    }

    pub(super) fn renumber(&mut self, next: &mut impl FnMut() -> Option<usize>) {
        self.offset = next();
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.renumber(next)),
            Value::Table(entries) => entries.values_mut().for_each(|node| node.renumber(next)),
            _ => {}
        }
    }
}
