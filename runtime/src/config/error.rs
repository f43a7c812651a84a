//! Why a document was rejected or a source could not be attached.

use std::fmt::{self, Display};

/// Why a document was not applied. The running policy stays as it was.
///
/// It displays as one line, with any control character from the document escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The document is empty or malformed, or has a bad key, name or value.
    #[error("{place}: {reason}")]
    Invalid {
        /// Where the fault is.
        place: Place,
        /// What is wrong, and the valid choices.
        reason: String,
    },

    /// The document is larger than [`MAX_DOCUMENT_BYTES`](super::MAX_DOCUMENT_BYTES).
    #[error("the document is over 1 MiB")]
    TooLarge,

    /// The file or key does not exist.
    #[error("{origin} does not exist")]
    Missing {
        /// The file or key.
        origin: String,
    },

    /// The file or key could not be read.
    #[error("cannot read {origin}: {cause}")]
    Unreachable {
        /// The file or key.
        origin: String,
        /// The operating system's or etcd's answer.
        cause: String,
    },

    /// The document would replace interceptors that code installed, and the application has not
    /// called [`Registry::require`](super::Registry::require).
    #[error(
        "a document would replace {installed:?}, which code installed: first say which \
         interceptors are required, with `Registry::require(..)` or `Registry::require([])`"
    )]
    RequiredUndeclared {
        /// The names of those interceptors.
        installed: Vec<String>,
    },

    /// Stop has begun, so nothing more can be published.
    #[error("stopped: the policy can no longer change")]
    Stopped,
}

/// A place in a document.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The line and the column, in characters, both from 1. The whole document has none.
    pub position: Option<(usize, usize)>,
    /// The path of keys, such as `retry.max_attempts` or `interceptors[2]`. It is empty for the
    /// whole document and for a fault in the syntax.
    pub key: String,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((line, column)) = self.position else { return f.write_str("in the document") };
        write!(f, "line {line}, column {column}")?;
        if !self.key.is_empty() {
            write!(f, ", at `{}`", self.key)?;
        }
        Ok(())
    }
}

impl Error {
    pub(super) fn invalid(place: Place, reason: &str) -> Self {
        let place = Place { key: one_line(&place.key), ..place };
        Self::Invalid { place, reason: one_line(reason) }
    }

    pub(super) fn unreachable(origin: &str, cause: impl Display) -> Self {
        Self::Unreachable { origin: origin.to_owned(), cause: one_line(&cause.to_string()) }
    }
}

/// Makes others' text safe for a log. A long one loses its middle, since the choices come last.
pub(super) fn one_line(text: &str) -> String {
    const KEPT_AT_EACH_END: usize = 600;
    let skipped = KEPT_AT_EACH_END..text.chars().count().saturating_sub(KEPT_AT_EACH_END);
    let mut line = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if skipped.contains(&index) => line.extend((index == skipped.start).then_some('…')),
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}
