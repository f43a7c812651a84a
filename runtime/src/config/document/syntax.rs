//! From TOML or JSON text to a tree.

use std::collections::BTreeMap;
use std::thread;

use jsonc_parser::common::Ranged;
use jsonc_parser::{ParseOptions, ast};
use toml::de::{DeTable, DeValue};

use super::Fault;
use super::tree::{Node, Value};

/// Bounds every recursion over a tree.
pub(super) const MAX_DEPTH: usize = 32;

/// `toml` limits dotted keys and inline tables to 80 levels each, so together they reach 6,400
/// before our limit applies. Dropping such a tree overflows an ordinary stack, and aborts.
const PARSER_STACK_BYTES: usize = 32 << 20;

pub(super) type Parser = fn(&str) -> Result<Value, Fault>;

pub(super) fn parse(text: &str, parser: Parser) -> Result<Node, Fault> {
    let value = thread::scope(|scope| {
        let parsing = (thread::Builder::new().stack_size(PARSER_STACK_BYTES))
            .spawn_scoped(scope, || parser(text))
            .map_err(|cause| Fault::new(None, format_args!("cannot start the parser: {cause}")))?;
        parsing.join().unwrap_or_else(|_| Err(Fault::new(None, "the parser panicked")))
    });
    Ok(Node { offset: None, value: value.map_err(|fault| with_pasting_hint(fault, text))? })
}

/// Text that was pasted from a web page or a chat can look right and still not parse.
fn with_pasting_hint(mut fault: Fault, text: &str) -> Fault {
    let Some(offset) = fault.offset else { return fault };
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let is_lookalike = |character: &char| {
        (character.is_whitespace() && !character.is_ascii()) || "“”‘’".contains(*character)
    };
    if let Some(lookalike) = line.chars().find(is_lookalike) {
        let code = u32::from(lookalike);
        fault.reason += &format!("; this line has U+{code:04X}, not a plain space or quote");
    } else if line.starts_with("```") {
        fault.reason += "; remove the Markdown fence";
    }
    fault
}

pub(super) fn toml_or_json(text: &str) -> Result<Value, Fault> {
    // No TOML document starts with a brace or with a JSON comment.
    if text.trim_start().starts_with(['{', '/']) { json(text) } else { toml(text) }
}

fn toml(text: &str) -> Result<Value, Fault> {
    let root = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map(|span| span.start);
        Fault::new(offset, format_args!("invalid TOML: {}", error.message()))
    })?;
    Ok(from_toml(&DeValue::Table(root.into_inner()), 0, 0)?.value)
}

fn from_toml(value: &DeValue<'_>, offset: usize, depth: usize) -> Result<Node, Fault> {
    node(offset, depth, || match value {
        DeValue::Boolean(flag) => Ok(Value::Bool(*flag)),
        DeValue::Integer(digits) => i128::from_str_radix(digits.as_str(), digits.radix())
            .map(Value::Integer)
            .map_err(|error| Fault::new(offset, error)),
        DeValue::Float(digits) => number(digits.as_str()),
        DeValue::String(text) => Ok(Value::Text(text.to_string())),
        DeValue::Datetime(date) => Ok(Value::Text(date.to_string())),
        DeValue::Array(items) => {
            list(items.iter().map(|item| from_toml(item.get_ref(), item.span().start, depth + 1)))
        }
        DeValue::Table(entries) => table(entries.iter().map(|(key, value)| {
            (key.get_ref().as_ref(), from_toml(value.get_ref(), key.span().start, depth + 1))
        })),
    })
}

pub(super) fn json(text: &str) -> Result<Value, Fault> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed =
        jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| {
            Fault::new(error.range().start, format_args!("invalid JSON: {}", error.kind()))
        })?;
    parsed.value.map_or(Ok(Value::Null), |root| Ok(from_json(&root, 0, 0)?.value))
}

fn from_json(value: &ast::Value<'_>, offset: usize, depth: usize) -> Result<Node, Fault> {
    node(offset, depth, || match value {
        ast::Value::NullKeyword(_) => Ok(Value::Null),
        ast::Value::BooleanLit(flag) => Ok(Value::Bool(flag.value)),
        ast::Value::NumberLit(digits) => number(digits.value),
        ast::Value::StringLit(text) => Ok(Value::Text(text.value.to_string())),
        ast::Value::Array(items) => {
            list(items.elements.iter().map(|item| from_json(item, item.start(), depth + 1)))
        }
        ast::Value::Object(object) => table(object.properties.iter().map(|entry| {
            (entry.name.as_str(), from_json(&entry.value, entry.name.start(), depth + 1))
        })),
    })
}

fn node(
    offset: usize,
    depth: usize,
    value: impl FnOnce() -> Result<Value, Fault>,
) -> Result<Node, Fault> {
    if depth > MAX_DEPTH {
        return Err(Fault::new(offset, format_args!("values nest at most {MAX_DEPTH} deep")));
    }
    let offset = Some(offset);
    Ok(Node { offset, value: value().map_err(|fault| fault.or_at(offset))? })
}

/// `1.0` and `1` become the same value, so either fits any numeric setting.
pub(super) fn number(digits: &str) -> Result<Value, Fault> {
    const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match (digits.parse(), digits.parse::<f64>()) {
        (Ok(whole), _) => Ok(Value::Integer(whole)),
        (_, Ok(real)) if real.fract() == 0.0 && real.abs() < LARGEST_EXACT => {
            Ok(Value::Integer(real as i128))
        }
        (_, Ok(real)) if real.is_finite() => Ok(Value::Float(real)),
        _ => Err(Fault::new(None, "expected a finite number")),
    }
}

fn list(items: impl Iterator<Item = Result<Node, Fault>>) -> Result<Value, Fault> {
    items.collect::<Result<_, _>>().map(Value::List)
}

fn table<'a>(
    entries: impl Iterator<Item = (&'a str, Result<Node, Fault>)>,
) -> Result<Value, Fault> {
    let mut table = BTreeMap::new();
    for (key, node) in entries {
        let node = node?;
        if table.contains_key(key) {
            return Err(node.fault(format_args!("the key `{key}` is given twice")));
        }
        table.insert(key.to_owned(), node);
    }
    Ok(Value::Table(table))
}
