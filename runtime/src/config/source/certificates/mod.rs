//! A certificate, its key and the trusted authorities, followed on disk.

mod credentials;
mod handle;
#[cfg(feature = "opentelemetry")]
mod metrics;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;

use self::credentials::{Credentials, Paths};
pub use self::handle::Certificates;
pub use self::status::CertificateStatus;
use super::file::settle::{Timing, WatchedFiles};
use crate::Error;

/// Follows PEM files as [`FileSource`](crate::config::FileSource) follows a document, also when
/// others are renamed over them or Kubernetes swaps the link above them.
///
/// The files count together. If one is missing or half written, the key does not match, or there is
/// no authority, the last good ones all stay.
///
/// ```no_run
/// use retune::config::CertificateSource;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let provider = rustls::crypto::CryptoProvider::get_default().ok_or("install a provider")?;
/// let source = CertificateSource::new().identity("tls.crt", "tls.key").authorities("ca.crt");
/// let certificates = source.follow(provider.clone()).await?;
/// let server = retune::Server::builder().tls(certificates.server_tls()?).bind("[::1]:8443").await?;
/// println!("{}", certificates.status());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CertificateSource {
    paths: Paths,
    timing: Timing,
    #[cfg(feature = "opentelemetry")]
    meter: Option<opentelemetry::metrics::Meter>,
}

impl CertificateSource {
    /// A source with no files yet. Nothing is read until it is followed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The chain to present, leaf first, and its private key. They may be one file.
    pub fn identity(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.paths.identity = Some([chain.into(), key.into()]);
        self
    }

    /// The authorities to trust.
    pub fn authorities(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.authorities = Some(path.into());
        self
    }

    /// How long the files must stay the same before they count. The default is 200 ms.
    pub fn settle(mut self, settle: Duration) -> Self {
        self.timing.settle = settle;
        self
    }

    /// How often the files are read although no change was reported. The default is 2 s.
    pub fn poll_interval(mut self, poll: Duration) -> Self {
        self.timing.poll = poll;
        self
    }

    /// Reports the time to the certificate's expiry on `meter`, and whether the files are stale.
    #[cfg(feature = "opentelemetry")]
    pub fn metrics(mut self, meter: &opentelemetry::metrics::Meter) -> Self {
        self.meter = Some(meter.clone());
        self
    }

    /// Reads the files or fails, and then follows them.
    pub async fn follow(
        self,
        provider: impl Into<Arc<CryptoProvider>>,
    ) -> Result<Certificates, Error> {
        let paths = self.paths.all();
        if paths.is_empty() {
            return Err(Error::Tls("give the source an `identity`, `authorities` or both".into()));
        }
        let opened = WatchedFiles::open(&paths, self.timing).await;
        let (files, first) = opened.map_err(|error| Error::Tls(error.to_string()))?;
        let credentials = Credentials::load(provider.into(), self.paths, &first);
        let certificates = Certificates::spawn(credentials.map_err(Error::Tls)?, files, first);
        #[cfg(feature = "opentelemetry")]
        if let Some(meter) = &self.meter {
            metrics::observe(meter, &paths[0], &certificates.subscribe());
        }
        Ok(certificates)
    }
}
