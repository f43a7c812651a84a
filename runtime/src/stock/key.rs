//! The name of a metadata entry that holds text.

use serde::Deserialize;
use tonic::metadata::AsciiMetadataKey;

use crate::error::{Error, require};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Key(pub(super) AsciiMetadataKey);

impl Key {
    /// Follows gRPC's `Header-Name`, which is narrower than HTTP's. Capitals are lowered.
    pub(super) fn new(name: &str) -> Result<Self, Error> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let key = name.parse().ok().filter(|_| name.bytes().all(is_allowed));
        key.map(Self).ok_or_else(|| Error::Invalid {
            field: "name",
            allowed: "letters, digits, `-`, `_` and `.`, with no `-bin` at the end".to_owned(),
            found: format!("{name:?}"),
        })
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
        const OF_HTTP: [&str; 7] = [
            "connection",
            "host",
            "keep-alive",
            "proxy-connection",
            "te",
            "transfer-encoding",
            "upgrade",
        ];
        let name = key.as_str();
        let is_reserved =
            name.starts_with("grpc-") || name.starts_with("content-") || OF_HTTP.contains(&name);
        require(!is_reserved, "name", "one that neither gRPC nor HTTP/2 reserves", name)?;
        Ok(Self(key))
    }
}
