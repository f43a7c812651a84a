//! Whom one side trusts.

use std::fmt;
use std::sync::Arc;

use rustls::RootCertStore;

use super::pem::{self, invalid};
use crate::Error;
use crate::transport::trust::TrustStore;

/// The certificate authorities that a server or a client trusts, which can be replaced while in
/// use. Clones share them.
///
/// ```no_run
/// use std::fs::read;
/// use retune::tls::{Authorities, Identity, ServerTls};
///
/// # fn rotate(identity: Identity) -> Result<(), Box<dyn std::error::Error>> {
/// let authorities = Authorities::from_pem(&read("ca.pem")?)?;
/// let server = retune::Server::builder().tls(ServerTls::mutual_with(&identity, &authorities)?);
/// authorities.replace(&read("new-ca.pem")?)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Authorities(pub(super) Arc<TrustStore<RootCertStore>>);

impl Authorities {
    /// Reads one or more PEM certificates.
    pub fn from_pem(pem: &[u8]) -> Result<Self, Error> {
        roots(pem).map(Self::new)
    }

    /// Trusts only these from now on. By the time that it returns, each open connection whose peer
    /// they do not vouch for takes no new call, and drains. On an error the old ones stay.
    ///
    /// It checks each open connection's certificate again, so with thousands of them call it where
    /// a thread may block.
    pub fn replace(&self, pem: &[u8]) -> Result<(), Error> {
        let roots = roots(pem)?;
        self.0.replace(roots);
        Ok(())
    }

    /// A system's store often has a few entries that cannot be read, so only an empty one is an
    /// error.
    pub(super) fn of_system() -> Result<Self, Error> {
        let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let cause = found.errors.first().map_or("none found".to_owned(), ToString::to_string);
            return Err(invalid("the system's authorities")(cause));
        }
        for error in found.errors {
            tracing::warn!(%error, "cannot read some of the system's authorities");
        }
        Ok(Self::new(roots))
    }

    fn new(roots: RootCertStore) -> Self {
        Self(Arc::new(TrustStore::new(roots)))
    }
}

impl fmt::Debug for Authorities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authorities").field("count", &self.0.current().len()).finish()
    }
}

fn roots(pem: &[u8]) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for authority in pem::certificates(pem, "the authorities")? {
        roots.add(authority).map_err(invalid("the authorities"))?;
    }
    Ok(roots)
}
