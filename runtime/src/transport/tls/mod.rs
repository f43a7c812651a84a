//! TLS and mutual TLS through rustls. The application chooses the crypto provider.
//!
//! An [`Identity`] and [`Authorities`] can be replaced while in use. A connection whose peer's
//! certificate has expired, or is no longer trusted, takes no new call and drains.
//!
//! No session is resumed, unless a rustls config that you convert says so. A resumed handshake
//! shows no certificate, so a replaced or expired one would go on vouching for its peer.
//!
//! ```no_run
//! use std::fs::read;
//! use retune::tls::{ClientTls, Identity, ServerTls};
//! use retune::{Channel, Server};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let provider = rustls::crypto::CryptoProvider::get_default().ok_or("install a provider")?;
//! let identity = Identity::from_pem(provider.clone(), &read("cert.pem")?, &read("key.pem")?)?;
//! let server = Server::builder().tls(ServerTls::new(&identity)?).bind("127.0.0.1:8443").await?;
//!
//! let tls = ClientTls::new(provider.clone(), &read("ca.pem")?)?;
//! let channel = Channel::builder("https://localhost:8443").tls(tls).build()?;
//!
//! identity.replace(&read("new-cert.pem")?, &read("new-key.pem")?)?;
//! # Ok(()) }
//! ```

mod authorities;
mod client;
mod expiry;
mod identity;
mod pem;
mod server;

pub use self::authorities::Authorities;
pub use self::client::ClientTls;
pub use self::identity::Identity;
pub use self::server::ServerTls;
pub use crate::interceptor::peer::PeerIdentity;

/// HTTP/2's name in ALPN.
const H2: &[u8] = b"h2";

// Handlers need this method with none of tonic's own TLS features on.
const _: fn(&tonic::Request<()>) = |request| _ = request.peer_certs();
