//! A client's side of the handshake.

use std::io;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::pem::invalid;
use super::{Authorities, H2, Identity, expiry};
use crate::Error;
use crate::transport::BoxIo;
use crate::transport::trust::Trust;

/// A client's TLS settings. For anything that the constructors lack, convert a [`ClientConfig`].
#[derive(Clone, Debug)]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    /// Each handshake puts these in its own copy of `config`. A converted config has none.
    authorities: Option<Authorities>,
    server_name: Option<ServerName<'static>>,
}

impl ClientTls {
    /// Trusts these PEM authorities, and presents no certificate.
    pub fn new(
        provider: impl Into<Arc<CryptoProvider>>,
        authorities: &[u8],
    ) -> Result<Self, Error> {
        Self::with_authorities(provider, &Authorities::from_pem(authorities)?)
    }

    /// As [`new`](Self::new), with authorities that can be replaced.
    pub fn with_authorities(
        provider: impl Into<Arc<CryptoProvider>>,
        authorities: &Authorities,
    ) -> Result<Self, Error> {
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(invalid("the crypto provider"))?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self { authorities: Some(authorities.clone()), ..config.into() })
    }

    /// Trusts the operating system's authorities, as they are now, and presents no certificate.
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR` take their place if set. It fails if it finds none.
    pub fn with_system_roots(provider: impl Into<Arc<CryptoProvider>>) -> Result<Self, Error> {
        Self::with_authorities(provider, &Authorities::of_system()?)
    }

    /// Trusts these PEM authorities, and presents `identity`.
    pub fn mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        Self::mutual_with(identity, &Authorities::from_pem(authorities)?)
    }

    /// As [`mutual`](Self::mutual), with authorities that can be replaced.
    pub fn mutual_with(identity: &Identity, authorities: &Authorities) -> Result<Self, Error> {
        Ok(Self::with_authorities(Arc::clone(&identity.provider), authorities)?.identity(identity))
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

    pub(in crate::transport) async fn connect(
        &self,
        host: &str,
        io: BoxIo,
    ) -> io::Result<(BoxIo, Trust)> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        let provider = Arc::clone(self.config.crypto_provider());
        let verified_by = self.authorities.as_ref().map(|it| (&it.0, it.0.current()));
        let mut config = Arc::clone(&self.config);
        if let Some((_, roots)) = &verified_by {
            let verifier = verifier(roots, &provider)?;
            Arc::make_mut(&mut config).dangerous().set_certificate_verifier(verifier);
        }
        let began = UnixTime::now();
        let stream = TlsConnector::from(config).connect(name.clone(), io).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let mut trust = expiry::trust_in(&chain, began);
        if let Some((store, roots)) = verified_by {
            store.register(&mut trust, &roots, move |roots| {
                let (Ok(verifier), [leaf, rest @ ..]) = (verifier(roots, &provider), &chain[..])
                else {
                    return false;
                };
                verifier.verify_server_cert(leaf, rest, &name, &[], UnixTime::now()).is_ok()
            });
        }
        Ok((Box::new(stream), trust))
    }
}

impl From<ClientConfig> for ClientTls {
    /// Asks for HTTP/2 by ALPN, and nothing else.
    fn from(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![H2.to_vec()];
        Self { config: Arc::new(config), authorities: None, server_name: None }
    }
}

/// rustls's own verifier, over `roots`.
fn verifier(
    roots: &Arc<RootCertStore>,
    provider: &Arc<CryptoProvider>,
) -> io::Result<Arc<WebPkiServerVerifier>> {
    WebPkiServerVerifier::builder_with_provider(Arc::clone(roots), Arc::clone(provider))
        .build()
        .map_err(io::Error::other)
}
