//! An error on its way out of a document, before its offset becomes a line, column and key.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use crate::config::error::Cause;

#[derive(Debug, thiserror::Error)]
#[error("{reason}{choices}")]
pub(crate) struct Fault {
    /// A byte offset in the text. A fault of the whole document has none.
    pub(crate) offset: Option<usize>,
    pub(crate) reason: String,
    /// What would have been valid, as the end of the sentence that `reason` begins.
    pub(crate) choices: Box<str>,
    #[source]
    pub(crate) cause: Option<Cause>,
}

impl Fault {
    pub(crate) fn new(offset: impl Into<Option<usize>>, reason: impl Display) -> Self {
        Self { offset: offset.into(), reason: reason.to_string(), choices: "".into(), cause: None }
    }

    /// `name` is not one of `choices`.
    pub(crate) fn unknown(kind: &str, name: &str, choices: impl Iterator<Item: Display>) -> Self {
        let choices: Vec<_> = choices.map(|choice| choice.to_string()).collect();
        let fault =
            Self::new(None, format_args!("unknown {kind} `{name}`")).offering(choices.iter());
        match nearest(name, &choices).filter(|_| choices.len() > 1) {
            Some(near) => Self {
                choices: format!("{}; the nearest is `{near}`", fault.choices).into(),
                ..fault
            },
            None => fault,
        }
    }

    /// Adds what would have been valid.
    pub(crate) fn offering(self, choices: impl Iterator<Item: Display>) -> Self {
        let choices: Vec<_> = choices.map(|choice| format!("`{choice}`")).collect();
        let choices = if choices.is_empty() { "none".to_owned() } else { choices.join(", ") };
        Self { choices: format!("; the choices are {choices}").into(), ..self }
    }

    /// The fault without its place, as safe text.
    #[cfg(feature = "admin")]
    pub(crate) fn to_line(&self) -> String {
        crate::config::error::one_line(&self.to_string())
    }

    /// Gives the fault a place, unless it already has a more exact one.
    pub(crate) fn or_at(self, offset: Option<usize>) -> Self {
        Self { offset: self.offset.or(offset), ..self }
    }
}

/// The choice that `name` is most like, unless it is like none.
fn nearest<'a>(name: &str, choices: &'a [String]) -> Option<&'a String> {
    // An edit distance costs the product of the lengths, and a document's key can be huge.
    let name = name[..name.floor_char_boundary(256)].to_lowercase();
    let likeness = |it: &str| strsim::normalized_damerau_levenshtein(&name, &it.to_lowercase());
    let rated = choices.iter().map(|choice| (likeness(choice), choice));
    rated.filter(|(likeness, _)| *likeness >= 0.4).max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
}

impl de::Error for Fault {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(None, reason)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        // A setting may be a secret and a rejection is logged, so strings are not repeated.
        let found = match found {
            Unexpected::Str("") => Unexpected::Other("an empty string"),
            Unexpected::Str(_) => Unexpected::Other("a string"),
            Unexpected::Map => Unexpected::Other("a table"),
            Unexpected::Seq => Unexpected::Other("a list"),
            Unexpected::Unit => Unexpected::Other("null"),
            other => other,
        };
        let expected = match expected.to_string().as_str() {
            "u8" | "u16" | "u32" | "u64" | "usize" => {
                format!("a whole number from 0 ({expected})")
            }
            "i8" | "i16" | "i32" | "i64" | "isize" => format!("a whole number ({expected})"),
            "f32" | "f64" => "a number".to_owned(),
            "a borrowed string" => "a string".to_owned(),
            "a sequence" => "a list".to_owned(),
            "a map" => "a table".to_owned(),
            other => other.to_owned(),
        };
        Self::custom(format_args!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(name: &str, choices: &'static [&'static str]) -> Self {
        Self::unknown("value", name, choices.iter())
    }

    fn unknown_field(name: &str, choices: &'static [&'static str]) -> Self {
        Self::unknown("key", name, choices.iter())
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("the key `{name}` is missing"))
    }
}
