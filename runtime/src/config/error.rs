//! Why a document was rejected or a source could not be attached.

use std::error::Error as StdError;
use std::fmt::{self, Debug, Display};
use std::ops::Deref;
use std::sync::Arc;

use crate::error::BoxError;

/// Why a factory refused its settings. Logs and the admin service show the text, with any
/// setting that it quotes left out.
pub type FactoryError = Box<dyn std::error::Error + Send + Sync>;

/// Why a document was not applied. The running policy stays as it was.
///
/// It displays as one line, with any control character from the document escaped. Its `source()`
/// is the error of the factory, the operating system or etcd, if one of them refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The document is empty or malformed, or has a bad key, name or value.
    Invalid {
        /// Where the fault is.
        place: Place,
        /// What is wrong, and the valid choices.
        reason: Reason,
    },

    /// The document is larger than [`MAX_DOCUMENT_BYTES`](super::MAX_DOCUMENT_BYTES).
    TooLarge,

    /// The file or key does not exist.
    Missing {
        /// The file or key.
        origin: String,
    },

    /// The file or key could not be read.
    Unreachable {
        /// The file or key.
        origin: String,
        /// The operating system's or etcd's answer.
        cause: Reason,
    },

    /// The document would replace interceptors that code installed, and the application has not
    /// called [`Registry::require`](super::Registry::require).
    RequiredUndeclared {
        /// The names of those interceptors.
        installed: Vec<String>,
    },

    /// Stop has begun, so nothing more can be published.
    Stopped,

    /// The file of a source's `remember_in` could not be written.
    Unwritable {
        /// The file.
        origin: String,
        /// The operating system's answer.
        cause: Reason,
    },

    /// The document's rollout was rolled back, so its bytes are not tried again.
    RolledBack {
        /// The member, in a group, and the figures of both policies.
        reason: String,
    },

    /// Another change came between the check of this one and its publication.
    Overtaken,
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { place, reason } => write!(f, "{place}: {reason}"),
            Self::TooLarge => f.write_str("the document is over 1 MiB"),
            Self::Missing { origin } => write!(f, "{origin} does not exist"),
            Self::Unreachable { origin, cause } => write!(f, "cannot read {origin}: {cause}"),
            Self::RequiredUndeclared { installed } => write!(
                f,
                "a document would replace {installed:?}, which code installed: first say which \
                 interceptors are required, with `Registry::require(..)` or `Registry::require([])`"
            ),
            Self::Unwritable { origin, cause } => write!(f, "cannot write {origin}: {cause}"),
            Self::RolledBack { reason } => write!(f, "rolled back: {}", one_line(reason)),
            Self::Overtaken => f.write_str("overtaken by another change"),
            Self::Stopped => Display::fmt(&crate::Error::Stopped, f),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Invalid { reason, .. }
            | Self::Unreachable { cause: reason, .. }
            | Self::Unwritable { cause: reason, .. } => Some(reason.source.as_deref()?),
            _ => None,
        }
    }
}

/// One line of text that explains an [`Error`]. It reads and compares as a `str`.
#[derive(Clone)]
pub struct Reason {
    text: String,
    /// The text without the values of settings, if it could have any.
    public: Option<Box<str>>,
    source: Option<Cause>,
}

/// Shared, since a [`Status`](super::Status) is cloned with its errors.
pub(super) type Cause = Arc<dyn StdError + Send + Sync>;

impl Deref for Reason {
    type Target = String;

    fn deref(&self) -> &String {
        &self.text
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for Reason {
    fn eq(&self, other: &T) -> bool {
        self.text == other.as_ref()
    }
}

impl Eq for Reason {}

impl AsRef<str> for Reason {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.text, f)
    }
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
        match (self.position, self.key.as_str()) {
            (None, "") => f.write_str("in the document"),
            (None, key) => write!(f, "at `{key}`"),
            (Some((line, column)), "") => write!(f, "line {line}, column {column}"),
            (Some((line, column)), key) => write!(f, "line {line}, column {column}, at `{key}`"),
        }
    }
}

impl Error {
    pub(super) fn invalid(place: Place, reason: &str, source: Option<Cause>) -> Self {
        let place = Place { key: one_line(&place.key), ..place };
        Self::Invalid { place, reason: Reason { text: one_line(reason), public: None, source } }
    }

    /// Gives the reason that [`into_public`](Self::into_public) keeps.
    pub(super) fn or_in_public(mut self, public: &str) -> Self {
        if let Self::Invalid { reason, .. } = &mut self {
            reason.public = Some(one_line(public).into());
        }
        self
    }

    /// The error as logs and the admin service show it, with no setting's value.
    pub(crate) fn into_public(self) -> Self {
        match self {
            Self::Invalid { place, reason: Reason { public: Some(text), .. } } => {
                let reason = Reason { text: text.into(), public: None, source: None };
                Self::Invalid { place, reason }
            }
            other => other,
        }
    }

    pub(super) fn unwritable(origin: &str, cause: std::io::Error) -> Self {
        let text = one_line(&cause.to_string());
        let cause = Reason { text, public: None, source: Some(Arc::new(cause)) };
        Self::Unwritable { origin: origin.to_owned(), cause }
    }

    pub(super) fn unreachable(origin: &str, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        // A `Status` would display all of its fields.
        let status = cause.downcast_ref::<tonic::Status>();
        let text = status.map_or_else(|| cause.to_string(), |status| status.message().to_owned());
        let cause = Reason { text: one_line(&text), public: None, source: Some(cause.into()) };
        Self::Unreachable { origin: origin.to_owned(), cause }
    }
}

/// Makes outside text safe for a log. Long text loses its middle, since the choices come last.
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
