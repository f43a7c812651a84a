//! What a request's extensions say of its client. Our server and tonic's put the same types there.

#[cfg(feature = "tls")]
mod cache;
#[cfg(feature = "tls")]
mod identity;
#[cfg(feature = "tls")]
mod tls;

use std::net::SocketAddr;

use http::Extensions;
use tonic::transport::server::TcpConnectInfo;

#[cfg(feature = "tls")]
pub use self::identity::PeerIdentity;
#[cfg(feature = "tls")]
pub(crate) use self::tls::{TlsInfo, identity};

/// The client's address, if it came over TCP.
pub(crate) fn address(extensions: &Extensions) -> Option<SocketAddr> {
    let plain = extensions.get::<TcpConnectInfo>();
    #[cfg(feature = "tls")]
    let plain = plain.or_else(|| Some(tls::connect_info::<TcpConnectInfo>(extensions)?.get_ref()));
    plain?.remote_addr()
}
