//! Keeps the values of settings, which may be secrets, out of what is shown.

use super::tree::{Node, Value};

/// What the admin service shows in place of a setting. In a document that it is given, it stands
/// for the setting that is running.
pub(crate) const HIDDEN: &str = "<hidden>";

/// Stands for the settings of something that code installed, which no document can make.
pub(crate) const FROM_CODE: &str = "<from code>";

/// A shorter value would match the error's own words and numbers.
const SHORTEST_SECRET: usize = 4;

/// Whether `path` leads, in one member's document, to all the settings of one factory.
#[cfg(feature = "admin")]
pub(super) fn is_setting(path: &[String]) -> bool {
    let in_scope = if path.len() > 2 && path[0] == "methods" { &path[2..] } else { path };
    matches!(in_scope, [a, b] if a == "settings" || (a == "retry" && b == "settings"))
}

impl Node {
    /// The value at `path` as the admin service may show it.
    #[cfg(feature = "admin")]
    pub(crate) fn shown_at(&self, path: &[String]) -> Node {
        if is_setting(path) && !self.is_marker(FROM_CODE) {
            Node::text(HIDDEN)
        } else {
            self.clone()
        }
    }

    pub(crate) fn is_marker(&self, marker: &str) -> bool {
        matches!(&self.value, Value::Text(text) if text == marker)
    }

    /// `reason` without any of this node's values, which a factory or a decoder may have quoted.
    pub(super) fn redact(&self, reason: &str) -> String {
        let mut values = Vec::new();
        self.collect_values(&mut values);
        values.retain(|value| value.len() >= SHORTEST_SECRET);
        // One value may contain another.
        values.sort_by_key(|value| usize::MAX - value.len());
        values.iter().fold(reason.to_owned(), |reason, value| reason.replace(value, HIDDEN))
    }

    fn collect_values(&self, values: &mut Vec<String>) {
        match &self.value {
            Value::Null | Value::Bool(_) => {}
            Value::Integer(_) | Value::Float(_) => values.push(self.to_string()),
            Value::Text(text) => {
                let quoted = format!("{text:?}");
                values.extend([text.as_str(), &quoted[1..quoted.len() - 1]].map(str::to_owned));
            }
            Value::List(items) => items.iter().for_each(|item| item.collect_values(values)),
            Value::Table(entries) => entries.values().for_each(|it| it.collect_values(values)),
        }
    }
}
