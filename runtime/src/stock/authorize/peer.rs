//! A call's client, as a rule's principals see it.

use http::Extensions;

use super::pattern::Pattern;
#[cfg(feature = "tls")]
use crate::interceptor::peer::{PeerIdentity, TlsInfo};

pub(super) enum Peer {
    PlainText,
    /// It uses TLS, and has presented no certificate.
    #[cfg(feature = "tls")]
    Anonymous,
    #[cfg(feature = "tls")]
    Named(PeerIdentity),
    /// The handshake accepted its certificate, but the names in it cannot be read.
    #[cfg(feature = "tls")]
    Unreadable,
}

impl Peer {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn of(extensions: &Extensions) -> Self {
        #[cfg(feature = "tls")]
        if let Some(tls) = TlsInfo::of(extensions) {
            return match tls.certificates {
                Some(_) => tls.identity().map_or(Self::Unreadable, Self::Named),
                None => Self::Anonymous,
            };
        }
        Self::PlainText
    }

    /// `None` if that cannot be known.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn is_among(&self, principals: &[Pattern]) -> Option<bool> {
        #[cfg(feature = "tls")]
        let is_listed = |name: &str| principals.iter().any(|it| it.matches(name.as_bytes()));
        match self {
            Self::PlainText => Some(false),
            #[cfg(feature = "tls")]
            Self::Anonymous => Some(is_listed("")),
            #[cfg(feature = "tls")]
            Self::Named(identity) => Some(identity.names().any(is_listed)),
            #[cfg(feature = "tls")]
            Self::Unreadable => None,
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        #[cfg(feature = "tls")]
        if let Self::Named(identity) = self {
            return Some(identity.name());
        }
        None
    }
}
