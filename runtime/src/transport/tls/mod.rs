//! TLS and mutual TLS through rustls. The application chooses the crypto provider.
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

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use http::Extensions;
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{
    ClientCertVerifierBuilder, ClientHello, NoServerSessionStorage, ResolvesServerCert,
    WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::server::Connected;

use super::{BoxIo, Io};
use crate::Error;
pub use crate::interceptor::peer::PeerIdentity;
use crate::interceptor::peer::TlsInfo;
use crate::rt::{Mutex, lock};

const H2: &[u8] = b"h2";

// Handlers need this method with none of tonic's own TLS features on.
const _: fn(&tonic::Request<()>) = |request| _ = request.peer_certs();

/// A certificate chain and its private key, which can be replaced while in use.
#[derive(Clone, Debug)]
pub struct Identity {
    provider: Arc<CryptoProvider>,
    current: Arc<Current>,
}

#[derive(Debug)]
struct Current(Mutex<Arc<CertifiedKey>>);

impl Identity {
    /// Reads a PEM chain, leaf first, and the PEM key that matches it.
    pub fn from_pem(
        provider: impl Into<Arc<CryptoProvider>>,
        chain: &[u8],
        key: &[u8],
    ) -> Result<Self, Error> {
        let provider = provider.into();
        let current = Arc::new(Current(Mutex::new(certify(&provider, chain, key)?)));
        Ok(Self { provider, current })
    }

    /// Uses this chain and key for every later handshake. Open connections are untouched. If the
    /// two do not match, as when only one file has been rotated, the old identity stays.
    pub fn replace(&self, chain: &[u8], key: &[u8]) -> Result<(), Error> {
        *lock(&self.current.0) = certify(&self.provider, chain, key)?;
        Ok(())
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&lock(&self.0)))
    }
}

impl ResolvesClientCert for Current {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&lock(&self.0)))
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// A server's TLS settings. For anything that the constructors lack, convert a [`ServerConfig`].
#[derive(Clone, Debug)]
pub struct ServerTls {
    config: Arc<ServerConfig>,
    /// A converted config does not tell, so it counts as asking.
    pub(super) asks_for_certificates: bool,
}

impl ServerTls {
    /// Presents `identity`, and asks clients for no certificate.
    pub fn new(identity: &Identity) -> Result<Self, Error> {
        Self::verifying(identity, WebPkiClientVerifier::no_client_auth())
    }

    /// Also requires each client to present a certificate from one of these PEM authorities.
    pub fn mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        let verifier = client_verifier(identity, authorities)?.build();
        Self::verifying(identity, verifier.map_err(invalid("the authorities"))?)
    }

    /// As [`mutual`](Self::mutual), but also admits a client that presents no certificate.
    pub fn optionally_mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        let verifier = client_verifier(identity, authorities)?.allow_unauthenticated().build();
        Self::verifying(identity, verifier.map_err(invalid("the authorities"))?)
    }

    fn verifying(
        identity: &Identity,
        clients: Arc<dyn rustls::server::danger::ClientCertVerifier>,
    ) -> Result<Self, Error> {
        let asks_for_certificates = clients.offer_client_auth();
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&identity.provider))
            .with_safe_default_protocol_versions()
            .map_err(invalid("the crypto provider"))?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(identity.current.clone());
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { asks_for_certificates, ..config.into() })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.config).into()
    }

    /// Returns the plain-text stream, and adds what the handshake showed to `extensions`.
    pub(super) async fn accept(
        &self,
        socket: impl Io + Connected,
        mut extensions: Extensions,
    ) -> io::Result<(BoxIo, Extensions)> {
        let stream = self.acceptor().accept(socket).await?;
        let info = stream.connect_info();
        let certificates = info.peer_certs();
        extensions.insert(info);
        if TlsInfo::of(&extensions).is_none() {
            extensions.insert(TlsInfo { certificates });
        }
        Ok((Box::new(stream), extensions))
    }
}

impl From<ServerConfig> for ServerTls {
    /// Offers HTTP/2 by ALPN, and nothing else.
    fn from(mut config: ServerConfig) -> Self {
        config.alpn_protocols = vec![H2.to_vec()];
        Self { config: Arc::new(config), asks_for_certificates: true }
    }
}

/// A client's TLS settings. For anything that the constructors lack, convert a [`ClientConfig`].
#[derive(Clone, Debug)]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl ClientTls {
    /// Trusts these PEM authorities, and presents no certificate.
    pub fn new(
        provider: impl Into<Arc<CryptoProvider>>,
        authorities: &[u8],
    ) -> Result<Self, Error> {
        Self::trusting(provider.into(), roots(authorities)?)
    }

    /// Trusts the operating system's authorities, as they are now, and presents no certificate.
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR` take their place if set. It fails if it finds none.
    pub fn with_system_roots(provider: impl Into<Arc<CryptoProvider>>) -> Result<Self, Error> {
        Self::trusting(provider.into(), system_roots()?)
    }

    /// Trusts these PEM authorities, and presents `identity`.
    pub fn mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        Ok(Self::new(Arc::clone(&identity.provider), authorities)?.identity(identity))
    }

    fn trusting(provider: Arc<CryptoProvider>, roots: RootCertStore) -> Result<Self, Error> {
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid("the crypto provider"))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }

    /// Presents `identity` to a server that asks. Even a converted config then resumes no session.
    pub fn identity(mut self, identity: &Identity) -> Self {
        let config = Arc::make_mut(&mut self.config);
        config.client_auth_cert_resolver = identity.current.clone();
        config.resumption = Resumption::disabled();
        self
    }

    /// Expects this name in the server's certificate, in place of the target's host.
    pub fn server_name(mut self, name: &str) -> Result<Self, Error> {
        let parsed = ServerName::try_from(name.to_owned());
        self.server_name = Some(parsed.map_err(invalid(format!("the server name {name:?}")))?);
        Ok(self)
    }

    pub(super) async fn connect(&self, host: &str, io: BoxIo) -> io::Result<BoxIo> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        let stream = TlsConnector::from(Arc::clone(&self.config)).connect(name, io).await?;
        Ok(Box::new(stream))
    }
}

impl From<ClientConfig> for ClientTls {
    /// Asks for HTTP/2 by ALPN, and nothing else.
    fn from(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![H2.to_vec()];
        Self { config: Arc::new(config), server_name: None }
    }
}

fn client_verifier(
    identity: &Identity,
    authorities: &[u8],
) -> Result<ClientCertVerifierBuilder, Error> {
    let provider = Arc::clone(&identity.provider);
    Ok(WebPkiClientVerifier::builder_with_provider(roots(authorities)?.into(), provider))
}

fn certify(
    provider: &CryptoProvider,
    chain: &[u8],
    key: &[u8],
) -> Result<Arc<CertifiedKey>, Error> {
    let chain = certificates(chain, "the certificate chain")?;
    let key = PrivateKeyDer::from_pem_slice(&unmarked(key)).map_err(invalid("the private key"))?;
    let certified = CertifiedKey::from_der(chain, key, provider);
    Ok(Arc::new(certified.map_err(invalid("the certificate and its key"))?))
}

fn roots(pem: &[u8]) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(pem, "the authorities")? {
        roots.add(authority).map_err(invalid("the authorities"))?;
    }
    Ok(roots)
}

/// A system's store often has a few entries that cannot be read, so only an empty one is an error.
fn system_roots() -> Result<RootCertStore, Error> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map_or("none found".to_owned(), ToString::to_string);
        return Err(invalid("the system's authorities")(cause));
    }
    for error in found.errors {
        tracing::warn!(%error, "cannot read some of the system's authorities");
    }
    Ok(roots)
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&unmarked(pem))
        .collect::<Result<_, _>>()
        .map_err(invalid(what))?;
    if found.is_empty() {
        return Err(invalid(what)("no PEM certificate found"));
    }
    Ok(found)
}

/// rustls would skip a block whose first line has a byte-order mark, as any of a bundle's may.
fn unmarked(pem: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(pem).replace('\u{feff}', "").into_bytes()
}

fn invalid<E: Display>(what: impl Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::Tls(format!("{what}: {cause}"))
}
