//! One rule of a policy.

use serde::{Deserialize, Deserializer};
use tonic::metadata::MetadataMap;

use super::denials::Denials;
use super::header::Header;
use super::pattern::{Pattern, patterns};
use super::peer::Peer;
use crate::error::{Error, require};

/// A rule of an [`Authorize`](super::Authorize). It matches a call that has one of its principals,
/// one of its paths and all of its headers. A part that it lacks matches every call.
///
/// A pattern is exact, a prefix as in `abc*`, a suffix as in `*abc`, or `*` for any value but an
/// empty one.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccessRule {
    name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    source: Source,
    #[serde(default, deserialize_with = "null_as_default")]
    request: Request,
    #[serde(skip)]
    pub(super) denials: Denials,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Source {
    #[serde(deserialize_with = "null_as_default")]
    principals: Principals,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    #[serde(deserialize_with = "null_as_default")]
    paths: Vec<Pattern>,
    #[serde(deserialize_with = "null_as_default")]
    headers: Vec<Header>,
}

impl AccessRule {
    /// A rule that matches every call. Its name is for the log.
    pub fn new(name: &str) -> Result<Self, Error> {
        let (source, request, denials) = Default::default();
        Ok(Self { name: name.to_owned().try_into()?, source, request, denials })
    }

    /// Adds patterns for the [names](crate::tls::PeerIdentity::names) in a client's certificate.
    /// `""` matches a client that uses TLS and presents none.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn principals(mut self, principals: impl IntoIterator<Item: Into<String>>) -> Self {
        self.source.principals.0.extend(patterns(principals));
        self
    }

    /// Adds patterns for the method's path, which is `/package.Service/Method`.
    #[must_use]
    pub fn paths(mut self, paths: impl IntoIterator<Item: Into<String>>) -> Self {
        self.request.paths.extend(patterns(paths));
        self
    }

    /// Also requires this header, with a value that matches one of these patterns.
    pub fn header(
        mut self,
        key: &str,
        values: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self, Error> {
        self.request.headers.push(Header::new(key, patterns(values).collect())?);
        Ok(self)
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_str()
    }

    /// `None` if the answer depends on a certificate that cannot be read.
    pub(super) fn matches(&self, path: &str, metadata: &MetadataMap, peer: &Peer) -> Option<bool> {
        let (Request { paths, headers }, principals) = (&self.request, &self.source.principals.0);
        let has_path = paths.is_empty() || paths.iter().any(|it| it.matches(path.as_bytes()));
        if !has_path || !headers.iter().all(|header| header.matches(metadata)) {
            return Some(false);
        }
        if principals.is_empty() { Some(true) } else { peer.is_among(principals) }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Vec<Pattern>")]
struct Principals(Vec<Pattern>);

impl TryFrom<Vec<Pattern>> for Principals {
    type Error = Error;

    /// Without the feature no certificate is seen, even under tonic's TLS, so a deny rule would
    /// let its principals in.
    fn try_from(patterns: Vec<Pattern>) -> Result<Self, Error> {
        let is_usable = cfg!(feature = "tls") || patterns.is_empty();
        require(is_usable, "principals", "absent without the `tls` feature", format_args!("set"))?;
        Ok(Self(patterns))
    }
}

/// The name of a policy or a rule.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(String);

impl Name {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        require(!name.is_empty(), "name", "some text", format_args!("empty"))?;
        Ok(Self(name))
    }
}

/// Go writes an empty list as `null`, and reads that as an absent field.
pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    field: D,
) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}
