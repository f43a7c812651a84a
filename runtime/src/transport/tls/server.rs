//! A server's side of the handshake.

use std::io;
use std::sync::Arc;

use http::Extensions;
use rustls::pki_types::UnixTime;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

use super::pem::invalid;
use super::{Authorities, H2, Identity, expiry};
use crate::Error;
use crate::interceptor::peer::TlsInfo;
use crate::transport::{BoxIo, Io};

/// A server's TLS settings. For anything that the constructors lack, convert a [`ServerConfig`].
#[derive(Clone, Debug)]
pub struct ServerTls(Kind);

#[derive(Clone, Debug)]
enum Kind {
    OneWay(Arc<ServerConfig>),
    /// rustls fixes a config's authorities, so each handshake gets a config of its own.
    Mutual(Arc<Mutual>),
    Converted(Arc<ServerConfig>),
}

#[derive(Debug)]
struct Mutual {
    identity: Identity,
    authorities: Authorities,
    is_optional: bool,
}

impl ServerTls {
    /// Presents `identity`, and asks clients for no certificate.
    pub fn new(identity: &Identity) -> Result<Self, Error> {
        Ok(Self(Kind::OneWay(config(identity, WebPkiClientVerifier::no_client_auth())?)))
    }

    /// Also requires each client to present a certificate from one of these PEM authorities.
    pub fn mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        Self::mutual_with(identity, &Authorities::from_pem(authorities)?)
    }

    /// As [`mutual`](Self::mutual), with authorities that can be replaced.
    pub fn mutual_with(identity: &Identity, authorities: &Authorities) -> Result<Self, Error> {
        let (identity, authorities) = (identity.clone(), authorities.clone());
        Self::verifying(Mutual { identity, authorities, is_optional: false })
    }

    /// As [`mutual`](Self::mutual), but also admits a client that presents no certificate.
    pub fn optionally_mutual(identity: &Identity, authorities: &[u8]) -> Result<Self, Error> {
        Self::optionally_mutual_with(identity, &Authorities::from_pem(authorities)?)
    }

    /// As [`optionally_mutual`](Self::optionally_mutual), with authorities that can be replaced.
    pub fn optionally_mutual_with(
        identity: &Identity,
        authorities: &Authorities,
    ) -> Result<Self, Error> {
        let (identity, authorities) = (identity.clone(), authorities.clone());
        Self::verifying(Mutual { identity, authorities, is_optional: true })
    }

    fn verifying(mutual: Mutual) -> Result<Self, Error> {
        // An unusable provider is an error now, and not at the first handshake.
        mutual.config(&mutual.authorities.0.current())?;
        Ok(Self(Kind::Mutual(Arc::new(mutual))))
    }

    /// A converted config does not tell, so it counts as asking.
    pub(in crate::transport) fn asks_for_certificates(&self) -> bool {
        !matches!(self.0, Kind::OneWay(_))
    }

    /// Returns the plain-text stream, and adds what the handshake showed to `extensions`. If the
    /// client presented a certificate, that includes the connection's `Trust`.
    pub(in crate::transport) async fn accept(
        &self,
        socket: impl Io + Connected,
        mut extensions: Extensions,
    ) -> io::Result<(BoxIo, Extensions)> {
        let (config, verified_by) = match &self.0 {
            Kind::OneWay(config) | Kind::Converted(config) => (Arc::clone(config), None),
            Kind::Mutual(mutual) => {
                let roots = mutual.authorities.0.current();
                (mutual.config(&roots).map_err(io::Error::other)?, Some((mutual, roots)))
            }
        };
        let began = UnixTime::now();
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let info = stream.connect_info();
        let certificates = info.peer_certs();
        extensions.insert(info);
        if TlsInfo::of(&extensions).is_none() {
            extensions.insert(TlsInfo { certificates: certificates.clone() });
        }
        if let Some(chain) = certificates.filter(|chain| !chain.is_empty()) {
            let mut trust = expiry::trust_in(&chain, began);
            if let Some((mutual, roots)) = verified_by {
                let (store, mutual) = (&mutual.authorities.0, Arc::clone(mutual));
                store.register(&mut trust, &roots, move |roots| {
                    mutual.verifier(roots).is_ok_and(|verifier| {
                        verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
                    })
                });
            }
            extensions.insert(trust);
        }
        Ok((Box::new(stream), extensions))
    }
}

impl From<ServerConfig> for ServerTls {
    /// Offers HTTP/2 by ALPN, and nothing else.
    fn from(mut config: ServerConfig) -> Self {
        config.alpn_protocols = vec![H2.to_vec()];
        Self(Kind::Converted(Arc::new(config)))
    }
}

impl Mutual {
    fn config(&self, roots: &Arc<RootCertStore>) -> Result<Arc<ServerConfig>, Error> {
        config(&self.identity, self.verifier(roots)?)
    }

    fn verifier(&self, roots: &Arc<RootCertStore>) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let provider = Arc::clone(&self.identity.provider);
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::clone(roots), provider);
        let builder = if self.is_optional { builder.allow_unauthenticated() } else { builder };
        builder.build().map_err(invalid("the authorities"))
    }
}

fn config(
    identity: &Identity,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = ServerConfig::builder_with_provider(Arc::clone(&identity.provider))
        .with_safe_default_protocol_versions()
        .map_err(invalid("the crypto provider"))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(identity.current.clone());
    config.alpn_protocols = vec![H2.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
