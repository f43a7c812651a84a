//! When certificates expire.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::rt::SystemTime;
use crate::transport::trust::Trust;

/// The first second in which `certificate` is not valid, as time since the Unix epoch.
pub(super) fn of(certificate: &CertificateDer<'_>) -> Option<Duration> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let last_valid = certificate.tbs_certificate().validity().not_after.to_unix_duration();
    Some(last_valid + Duration::from_secs(1))
}

/// Trust that lasts until a certificate in `chain` expires. One that had expired before the
/// handshake `began` does not count, since the handshake succeeded without it.
pub(super) fn trust_in(chain: &[CertificateDer<'_>], began: UnixTime) -> Trust {
    let ends = chain.iter().filter_map(of).filter(|end| end.as_secs() > began.as_secs());
    let end = ends.min().unwrap_or(Duration::MAX);
    Trust::new(move || end.saturating_sub(wall_clock()))
}

fn wall_clock() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
