//! Keeps the values of settings, which may be secrets, out of what is shown.

use super::tree::{Node, Value};

/// What the admin service shows in place of a setting. In a document that it is given, it stands
/// for the setting that is running.
pub(crate) const HIDDEN: &str = "<hidden>";

/// Stands for the settings of something that code installed, which no document can make.
pub(crate) const FROM_CODE: &str = "<from code>";

/// Stands for a running setting, in the differences that a caller who may not write is shown.
#[cfg(feature = "admin")]
pub(super) const NOT_COMPARED: &str = "<not compared>";

/// A shorter value would match inside the error's own words, so it is hidden only as a whole one.
const SHORTEST_IN_A_WORD: usize = 4;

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
        if is_setting(path) && !self.is_marker(FROM_CODE) && !self.is_marker(NOT_COMPARED) {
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
        values.retain(|value| !value.trim().is_empty());
        // One value may contain another.
        values.sort_by_key(|value| usize::MAX - value.len());
        values.iter().fold(reason.to_owned(), |reason, value| hide(&reason, value))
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

fn hide(text: &str, value: &str) -> String {
    let (mut shown, mut from) = (String::new(), 0);
    for (start, _) in text.match_indices(value) {
        let end = start + value.len();
        let is_in_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if value.len() >= SHORTEST_IN_A_WORD || !is_in_a_word {
            shown.extend([&text[from..start], HIDDEN]);
            from = end;
        }
    }
    shown + &text[from..]
}
