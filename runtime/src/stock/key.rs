//! The names of metadata entries.

use std::str::FromStr;

use http::HeaderName;
use serde::Deserialize;
use tonic::metadata::AsciiMetadataKey;

use crate::error::{Error, require};
use crate::wire::headers;

/// The name of an entry that holds text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Key(pub(super) AsciiMetadataKey);

impl Key {
    pub(super) fn new(name: &str) -> Result<Self, Error> {
        parse(name, "letters, digits, `-`, `_` and `.`, with no `-bin` at the end").map(Self)
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        Self::new(&name)
    }
}

/// A [`Key`] that is safe to set: one that neither gRPC nor HTTP/2 gives a meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Key")]
pub(super) struct CustomKey(pub(super) AsciiMetadataKey);

impl TryFrom<Key> for CustomKey {
    type Error = Error;

    fn try_from(Key(key): Key) -> Result<Self, Error> {
        check_unreserved(key.as_str())?;
        Ok(Self(key))
    }
}

/// A [`CustomKey`], or the same for binary values.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct AnyCustomKey(pub(super) HeaderName);

impl AnyCustomKey {
    pub(super) fn new(name: &str) -> Result<Self, Error> {
        let key: HeaderName = parse(name, "letters, digits, `-`, `_` and `.`")?;
        check_unreserved(key.as_str())?;
        Ok(Self(key))
    }
}

impl TryFrom<String> for AnyCustomKey {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        Self::new(&name)
    }
}

/// Follows gRPC's `Header-Name`, which is narrower than HTTP's. Capitals are lowered.
fn parse<K: FromStr>(name: &str, allowed: &str) -> Result<K, Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    name.parse().ok().filter(|_| name.bytes().all(is_allowed)).ok_or_else(|| Error::Invalid {
        field: "name",
        allowed: allowed.to_owned(),
        found: format!("{name:?}"),
    })
}

fn check_unreserved(name: &str) -> Result<(), Error> {
    require(!headers::is_reserved(name), "name", "one that neither gRPC nor HTTP/2 reserves", name)
}
