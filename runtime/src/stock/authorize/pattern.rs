//! gRFC A43's four kinds of match.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub(super) enum Pattern {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Presence,
}

impl From<String> for Pattern {
    /// Only one `*` is special. With one at each end it is the last, as in grpc-go.
    fn from(text: String) -> Self {
        match (text.strip_suffix('*'), text.strip_prefix('*')) {
            (Some(""), _) => Self::Presence,
            (Some(prefix), _) => Self::Prefix(prefix.to_owned()),
            (None, Some(suffix)) => Self::Suffix(suffix.to_owned()),
            (None, None) => Self::Exact(text),
        }
    }
}

impl Pattern {
    pub(super) fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => value == text.as_bytes(),
            Self::Prefix(text) => value.starts_with(text.as_bytes()),
            Self::Suffix(text) => value.ends_with(text.as_bytes()),
            Self::Presence => !value.is_empty(),
        }
    }
}

pub(super) fn patterns(
    texts: impl IntoIterator<Item: Into<String>>,
) -> impl Iterator<Item = Pattern> {
    texts.into_iter().map(|text| Pattern::from(text.into()))
}
