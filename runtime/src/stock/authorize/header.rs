//! A rule's condition on one header.

use std::borrow::Cow;

use http::HeaderName;
use serde::Deserialize;
use tonic::metadata::MetadataMap;

use super::pattern::Pattern;
use crate::error::{Error, require};

/// `host` and the hop-by-hop headers, which gRFC A43 leaves out.
const UNSUPPORTED: [&str; 9] = [
    "connection",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header {
    key: Key,
    values: Values,
}

impl Header {
    pub(super) fn new(key: &str, values: Vec<Pattern>) -> Result<Self, Error> {
        Ok(Self { key: key.to_owned().try_into()?, values: values.try_into()? })
    }

    /// A header that is sent several times counts as one, with commas between its values.
    pub(super) fn matches(&self, metadata: &MetadataMap) -> bool {
        let key = self.key.0.as_str();
        let text = metadata.get_all(key).into_iter().map(|it| Cow::from(it.as_encoded_bytes()));
        // Binary metadata is matched as its handler reads it, so padding cannot dodge a rule.
        let binary = metadata.get_all_bin(key).into_iter().filter_map(|it| it.to_bytes().ok());
        let joined = text.chain(binary.map(|it| Cow::Owned(it.into()))).reduce(|mut all, value| {
            all.to_mut().push(b',');
            all.to_mut().extend_from_slice(&value);
            all
        });
        joined.is_some_and(|value| self.values.0.iter().any(|pattern| pattern.matches(&value)))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Key(HeaderName);

impl TryFrom<String> for Key {
    type Error = Error;

    /// Parsing lowers capitals, and refuses a pseudo-header's colon.
    fn try_from(key: String) -> Result<Self, Error> {
        let is_supported = |name: &HeaderName| {
            !name.as_str().starts_with("grpc-") && !UNSUPPORTED.contains(&name.as_str())
        };
        key.parse().ok().filter(is_supported).map(Self).ok_or_else(|| Error::Invalid {
            field: "key",
            allowed: "a header other than `host`, `grpc-*`, `:*` and the hop-by-hop ones".into(),
            found: format!("{key:?}"),
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<Pattern>")]
struct Values(Vec<Pattern>);

impl TryFrom<Vec<Pattern>> for Values {
    type Error = Error;

    fn try_from(values: Vec<Pattern>) -> Result<Self, Error> {
        require(!values.is_empty(), "values", "one pattern or more", format_args!("empty"))?;
        Ok(Self(values))
    }
}
