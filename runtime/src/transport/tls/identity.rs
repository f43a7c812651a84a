//! What one side presents.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::expiry;
use super::pem::{self, invalid};
use crate::Error;
use crate::rt::{Mutex, SystemTime, lock};

/// A certificate chain and its private key, which can be replaced while in use.
#[derive(Clone, Debug)]
pub struct Identity {
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) current: Arc<Current>,
}

#[derive(Debug)]
pub(super) struct Current(Mutex<Arc<CertifiedKey>>);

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

    /// When the leaf certificate expires, if that can be read from it.
    pub fn expires(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(expiry::of(self.current.get().cert.first()?)?)
    }
}

impl Current {
    fn get(&self) -> Arc<CertifiedKey> {
        Arc::clone(&lock(&self.0))
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

impl ResolvesClientCert for Current {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn certify(
    provider: &CryptoProvider,
    chain: &[u8],
    key: &[u8],
) -> Result<Arc<CertifiedKey>, Error> {
    let chain = pem::certificates(chain, "the certificate chain")?;
    let certified = CertifiedKey::from_der(chain, pem::private_key(key)?, provider);
    Ok(Arc::new(certified.map_err(invalid("the certificate and its key"))?))
}
