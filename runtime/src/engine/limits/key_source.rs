//! Reads a call's key from its request, with no allocation.

use std::io::Write;

use http::{Extensions, HeaderMap, HeaderName, Request};

use crate::interceptor::peer;
use crate::policy::LimitKey;

/// The parts of a request that may hold its key.
#[derive(Clone, Copy)]
pub(crate) struct KeyParts<'a> {
    pub(crate) metadata: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> KeyParts<'a> {
    pub(crate) fn of<B>(request: &'a Request<B>) -> Self {
        Self { metadata: request.headers(), extensions: request.extensions() }
    }
}

pub(super) enum KeySource {
    Metadata(HeaderName),
    PeerIp,
    PeerIdentity,
}

impl KeySource {
    pub(super) fn new(key: &LimitKey) -> Self {
        match key {
            LimitKey::Metadata(name) => Self::Metadata(name.parse().expect("it was validated")),
            LimitKey::PeerIp => Self::PeerIp,
            LimitKey::PeerIdentity => Self::PeerIdentity,
        }
    }

    /// Shows `read` the call's key, which is empty if it has none.
    pub(super) fn read<T>(&self, parts: KeyParts<'_>, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Metadata(name) => read(parts.metadata.get(name).map_or(&[], |it| it.as_bytes())),
            Self::PeerIp => {
                const LONGEST: usize = "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255".len();
                let mut text = [0; LONGEST];
                let mut unused = &mut text[..];
                if let Some(address) = peer::address(parts.extensions) {
                    // A dual-stack socket gives IPv4 addresses in IPv6's form.
                    _ = write!(unused, "{}", address.ip().to_canonical());
                }
                let length = LONGEST - unused.len();
                read(&text[..length])
            }
            #[cfg(feature = "tls")]
            Self::PeerIdentity => {
                let identity = peer::identity(parts.extensions);
                read(identity.as_ref().map_or(&[], |identity| identity.name().as_bytes()))
            }
            #[cfg(not(feature = "tls"))]
            Self::PeerIdentity => read(&[]),
        }
    }
}
