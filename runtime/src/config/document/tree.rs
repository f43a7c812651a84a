//! A document's values and their places, the same for TOML and JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::Fault;

/// A value, and where its key or list item starts. It has no `Debug`, since it may be a secret.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) offset: Option<usize>,
    pub(crate) value: Value,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    /// Any whole number, however it was spelt.
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Table(BTreeMap<String, Node>),
}

/// Stands for a table that the document leaves out.
pub(crate) static ABSENT: Node = Node { offset: None, value: Value::Table(BTreeMap::new()) };

/// An empty table.
impl Default for Node {
    fn default() -> Self {
        ABSENT.clone()
    }
}

impl Node {
    #[cfg(feature = "admin")]
    pub(crate) fn text(text: &str) -> Self {
        Self { offset: None, value: Value::Text(text.to_owned()) }
    }

    /// The value of `key`. A null is the same as none.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        let Value::Table(entries) = &self.value else { return None };
        entries.get(key).filter(|node| node.value != Value::Null)
    }

    /// The value of `key`, or else an empty table.
    pub(crate) fn child(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(&ABSENT)
    }

    /// A table's keys and values, nulls included.
    pub(crate) fn entries(&self) -> Result<&BTreeMap<String, Node>, Fault> {
        let Value::Table(entries) = &self.value else { return Err(self.fault("expected a table")) };
        Ok(entries)
    }

    /// `refusal` as a fault of the key of this table that it names, or else of the table.
    pub(crate) fn blame(&self, refusal: &crate::Error) -> Fault {
        match refusal {
            crate::Error::Invalid { field, .. } => self.get(field).unwrap_or(self).fault(refusal),
            _ => self.fault(refusal),
        }
    }

    pub(crate) fn without(&self, key: &str) -> Node {
        let mut rest = self.clone();
        if let Value::Table(entries) = &mut rest.value {
            entries.remove(key);
        }
        rest
    }

    /// A list's items.
    pub(crate) fn list(&self) -> Result<&[Node], Fault> {
        let Value::List(items) = &self.value else { return Err(self.fault("expected a list")) };
        Ok(items)
    }

    pub(crate) fn fault(&self, reason: impl Display) -> Fault {
        Fault::new(self.offset, reason)
    }

    /// The node that starts at `offset`.
    pub(super) fn at(&self, offset: usize) -> Option<&Node> {
        match &self.value {
            _ if self.offset == Some(offset) => Some(self),
            Value::List(items) => items.iter().find_map(|item| item.at(offset)),
            Value::Table(entries) => entries.values().find_map(|node| node.at(offset)),
            _ => None,
        }
    }

    /// The path to the node that starts at `offset`, with a dot before each key.
    pub(crate) fn path_to(&self, offset: usize) -> Option<String> {
        let inner = match &self.value {
            Value::List(items) => (items.iter().enumerate())
                .find_map(|(index, item)| item.path_to(offset).map(|to| format!("[{index}]{to}"))),
            Value::Table(entries) => entries.iter().find_map(|(key, node)| {
                let to = node.path_to(offset)?;
                let is_bare = key.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
                Some(if is_bare { format!(".{key}{to}") } else { format!(".\"{key}\"{to}") })
            }),
            _ => None,
        };
        inner.or_else(|| (self.offset == Some(offset)).then(String::new))
    }
}

/// Moving a value within the text does not change it.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// One line, with keys in order and strings escaped.
impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let debug = |node| fmt::from_fn(move |f| Display::fmt(node, f));
        match &self.value {
            Value::Null => f.write_str("null"),
            Value::Bool(flag) => write!(f, "{flag}"),
            Value::Integer(number) => write!(f, "{number}"),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::List(items) => f.debug_list().entries(items.iter().map(debug)).finish(),
            Value::Table(entries) => {
                f.debug_map().entries(entries.iter().map(|(key, node)| (key, debug(node)))).finish()
            }
        }
    }
}
