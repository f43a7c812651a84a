//! What a source of certificates reports about itself.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

/// The state of [`Certificates`](super::Certificates), for a health page. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CertificateStatus {
    /// How many times the files have been put to use, from 1.
    pub loads: u64,
    /// When they last were.
    pub loaded_at: SystemTime,
    /// When the certificate in use expires. A source with only authorities has none.
    pub expires: Option<SystemTime>,
    /// Why the files that are on disk now are not in use, so that a restart would fail.
    pub rejection: Option<String>,
    /// Whether the source has stopped, for good.
    pub stopped: bool,
}

impl CertificateStatus {
    /// How long the certificate in use is still valid. It is zero once that has expired.
    pub fn time_to_expiry(&self) -> Option<Duration> {
        Some(self.expires?.duration_since(SystemTime::now()).unwrap_or_default())
    }

    /// Whether what is on disk is in use, and its next change will be seen.
    pub fn is_current(&self) -> bool {
        self.rejection.is_none() && !self.stopped
    }
}

impl Display for CertificateStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "load {} is in use", self.loads)?;
        match self.time_to_expiry() {
            Some(Duration::ZERO) => f.write_str("; its certificate has expired")?,
            Some(left) => write!(f, "; its certificate expires in {} s", left.as_secs())?,
            None => {}
        }
        if let Some(rejection) = &self.rejection {
            write!(f, "; later files were rejected: {rejection}")?;
        }
        if self.stopped {
            f.write_str("; stopped")?;
        }
        Ok(())
    }
}
