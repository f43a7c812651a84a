//! The application's own choice of what to retry.

use std::fmt;
use std::time::Duration;

use http::Extensions;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::interceptor::Method;

/// Decides whether a failed attempt is retried. Any `Fn(&FailedAttempt) -> Option<Duration>` is one.
///
/// It is not asked after the last attempt, or about the call's deadline, its cancellation or stop.
/// If it panics or returns over an hour, that call alone fails with INTERNAL.
///
/// ```
/// use std::time::Duration;
/// use retune::{FailedAttempt, RetryPolicy};
///
/// struct Linear(Duration);
///
/// impl RetryPolicy for Linear {
///     fn delay(&self, failed: &FailedAttempt<'_>) -> Option<Duration> {
///         (failed.status().code() == tonic::Code::Unavailable).then(|| self.0 * failed.attempt())
///     }
/// }
/// ```
pub trait RetryPolicy: Send + Sync + 'static {
    /// The delay before the next attempt, or `None` to give up. It must not block.
    fn delay(&self, failed: &FailedAttempt<'_>) -> Option<Duration>;

    /// The name in errors and logs. The default is the type's.
    fn name(&self) -> &str {
        std::any::type_name::<Self>()
    }
}

impl<F> RetryPolicy for F
where
    F: Fn(&FailedAttempt<'_>) -> Option<Duration> + Send + Sync + 'static,
{
    fn delay(&self, failed: &FailedAttempt<'_>) -> Option<Duration> {
        self(failed)
    }
}

/// What a [`RetryPolicy`] is asked about.
#[derive(Clone, Copy)]
pub struct FailedAttempt<'a> {
    pub(crate) method: Method<'a>,
    pub(crate) attempt: u32,
    pub(crate) endpoint: Option<&'a str>,
    pub(crate) status: &'a Status,
    pub(crate) elapsed: Duration,
    pub(crate) metadata: &'a MetadataMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> FailedAttempt<'a> {
    /// The call's method.
    pub fn method(&self) -> Method<'a> {
        self.method
    }

    /// Which attempt failed, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The address that it was sent to, unless it found no connection or a layer's transport took it.
    pub fn endpoint(&self) -> Option<&'a str> {
        self.endpoint
    }

    /// How it failed. One that outlasted its `attempt_timeout` has DEADLINE_EXCEEDED.
    pub fn status(&self) -> &'a Status {
        self.status
    }

    /// The time since the first attempt began.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The request's metadata, as the call's interceptors left it.
    pub fn metadata(&self) -> &'a MetadataMap {
        self.metadata
    }

    /// The request's extensions.
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }
}

// Metadata is left out, since it often holds credentials.
impl fmt::Debug for FailedAttempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailedAttempt")
            .field("method", &self.method)
            .field("attempt", &self.attempt)
            .field("endpoint", &self.endpoint)
            .field("status", &self.status)
            .field("elapsed", &self.elapsed)
            .finish_non_exhaustive()
    }
}
