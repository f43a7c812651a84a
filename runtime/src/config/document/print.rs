//! From a tree to TOML or JSON, and from JSON values to a tree.

use serde::{Serialize, Serializer};

use super::tree::{Node, Value};

impl Node {
    /// A document with one key to a line. Its list of interceptors comes last, so that a copy that
    /// is cut off is invalid.
    pub(crate) fn to_toml(&self) -> String {
        let mut leaves = Vec::from_iter(self.leaves());
        leaves.sort_by_key(|(path, _)| {
            let is_grouped = matches!(&*path[0], "channels" | "servers");
            let (member, key) = path.split_at(if is_grouped { path.len().min(2) } else { 0 });
            let rank = match key.first().map_or("", String::as_str) {
                "version" => 0,
                "member" => 1,
                "methods" => 3,
                "settings" => 4,
                "interceptors" => 5,
                _ => 2,
            };
            (member.to_vec(), rank)
        });
        let line = |(path, node): (Vec<String>, &Node)| {
            format!("{} = {}\n", dotted_key(&path), node.to_inline_toml())
        };
        leaves.into_iter().map(line).collect()
    }

    pub(crate) fn to_inline_toml(&self) -> String {
        match &self.value {
            Value::Text(text) => quoted(text),
            Value::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(Self::to_inline_toml)).join(", "))
            }
            Value::Table(entries) => {
                let entry = |(name, node): (&String, &Node)| {
                    format!("{} = {}", key(name), node.to_inline_toml())
                };
                format!("{{{}}}", Vec::from_iter(entries.iter().map(entry)).join(", "))
            }
            _ => self.to_string(),
        }
    }
}

pub(crate) fn dotted_key(path: &[String]) -> String {
    Vec::from_iter(path.iter().map(|name| key(name))).join(".")
}

fn key(name: &str) -> String {
    let is_bare = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    if is_bare && !name.is_empty() { name.to_owned() } else { quoted(name) }
}

/// Escapes all that a terminal would not show as text, which is more than TOML asks.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character == '\'' || character.escape_debug().len() == 1 => character.to_string(),
        ..='\u{ffff}' => format!("\\u{:04X}", u32::from(character)),
        _ => format!("\\U{:08X}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(flag) => flag.serialize(serializer),
            Value::Integer(number) => number.serialize(serializer),
            Value::Float(number) => number.serialize(serializer),
            Value::Text(text) => text.serialize(serializer),
            Value::List(items) => items.serialize(serializer),
            Value::Table(entries) => {
                serializer.collect_map(entries.iter().filter(|(_, it)| it.value != Value::Null))
            }
        }
    }
}

/// A key whose value is null is left out.
impl From<serde_json::Value> for Node {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;

        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(it) => super::syntax::number(&it.to_string()).unwrap_or(Value::Null),
            Json::String(text) => Value::Text(text),
            Json::Array(items) => Value::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => {
                let given = entries.into_iter().filter(|(_, json)| !json.is_null());
                Value::Table(given.map(|(key, json)| (key, json.into())).collect())
            }
        };
        Self { offset: None, value }
    }
}
