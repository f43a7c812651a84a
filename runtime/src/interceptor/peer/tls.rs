//! Finds a connection's certificates among a request's extensions.

use http::Extensions;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

use super::cache::{self, Certificates};
use super::identity::PeerIdentity;

/// Says that a request came over TLS. It is an extension itself only where tonic's type cannot be
/// found, because that names the `ConnectInfo` of a user's own listener.
#[derive(Clone)]
pub(crate) struct TlsInfo {
    /// What the client presented, leaf first.
    pub(crate) certificates: Option<Certificates>,
}

impl TlsInfo {
    pub(crate) fn of(extensions: &Extensions) -> Option<Self> {
        let found = Self::over::<TcpConnectInfo>(extensions);
        #[cfg(unix)]
        let found =
            found.or_else(|| Self::over::<tonic::transport::server::UdsConnectInfo>(extensions));
        found.or_else(|| Self::over::<()>(extensions)).or_else(|| extensions.get().cloned())
    }

    fn over<T: Send + Sync + 'static>(extensions: &Extensions) -> Option<Self> {
        Some(Self { certificates: connect_info::<T>(extensions)?.peer_certs() })
    }

    /// `None` if the client presented no certificate, or one that cannot be read.
    pub(crate) fn identity(&self) -> Option<PeerIdentity> {
        cache::identity(self.certificates.as_ref()?)
    }
}

/// The names in the client's certificate. Only a connection's first call on a thread allocates.
pub(crate) fn identity(extensions: &Extensions) -> Option<PeerIdentity> {
    TlsInfo::of(extensions)?.identity()
}

pub(super) fn connect_info<T: Send + Sync + 'static>(
    extensions: &Extensions,
) -> Option<&TlsConnectInfo<T>> {
    extensions.get()
}
