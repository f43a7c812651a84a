//! Retry as users configure it. `attempts` carries it out.

pub(crate) mod attempts;
mod held;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use retune_core::throttle::Throttle;
use tonic::Status;

use crate::error::{Error, require};
use crate::methods::Method;

/// Whether and how failed attempts are repeated. Only methods that [`Methods`](crate::Methods)
/// declares idempotent and unary ever are.
///
/// ```
/// use std::time::Duration;
/// use retune::{FailedAttempt, Retry, RetryOptions};
///
/// let built_in = Retry::BuiltIn(RetryOptions { max_attempts: 4, ..Default::default() });
/// let custom = Retry::custom(5, |failed: &FailedAttempt| {
///     (failed.status().code() == tonic::Code::Aborted).then_some(Duration::from_millis(10))
/// });
/// ```
#[derive(Clone, Debug, Default)]
pub enum Retry {
    /// One attempt.
    #[default]
    Disabled,
    /// Retries UNAVAILABLE, which includes a lost connection, with exponential backoff.
    BuiltIn(RetryOptions),
    /// Asks a [`RetryPolicy`]. Make one with [`Retry::custom`].
    Custom(CustomRetry),
}

impl Retry {
    /// Lets `policy` choose which failures to retry and when, up to `max_attempts` in all.
    pub fn custom(max_attempts: u32, policy: impl RetryPolicy) -> Self {
        Self::Custom(CustomRetry { max_attempts, throttle: None, policy: Arc::new(policy) })
    }

    /// Adds a throttle in either mode. It leaves [`Retry::Disabled`] as it is.
    #[must_use]
    pub fn throttled(mut self, throttle: Throttle) -> Self {
        match &mut self {
            Self::Disabled => {}
            Self::BuiltIn(options) => options.throttle = Some(throttle),
            Self::Custom(custom) => custom.throttle = Some(throttle),
        }
        self
    }

    pub(crate) fn is_enabled(&self) -> bool {
        !matches!(self, Self::Disabled)
    }

    /// The most attempts, and the throttle.
    pub(crate) fn limits(&self) -> (u32, Option<Throttle>) {
        match self {
            Self::Disabled => (1, None),
            Self::BuiltIn(options) => (options.max_attempts, options.throttle),
            Self::Custom(custom) => (custom.max_attempts, custom.throttle),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let (attempts, throttle) = self.limits();
        require((1..=10).contains(&attempts), "max_attempts", "from 1 to 10", attempts)?;
        if let Some(Throttle { max_tokens: tokens, token_ratio: ratio }) = throttle {
            require((1..=1000).contains(&tokens), "max_tokens", "from 1 to 1000", tokens)?;
            require((0.001..=1000.0).contains(&ratio), "token_ratio", "from 0.001 to 1000", ratio)?;
        }
        if let Self::BuiltIn(RetryOptions { initial_backoff, max_backoff, jitter_ratio, .. }) = self
        {
            let at_least = format!("at least `initial_backoff` ({initial_backoff:?})");
            require(max_backoff >= initial_backoff, "max_backoff", &at_least, max_backoff)?;
            require(
                (0.0..=1.0).contains(jitter_ratio),
                "jitter_ratio",
                "from 0 to 1",
                jitter_ratio,
            )?;
        }
        Ok(())
    }
}

/// The settings of [`Retry::BuiltIn`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryOptions {
    /// Attempts in all, the first included: 1 to 10. The default is 3.
    pub max_attempts: u32,
    /// The first delay, which then doubles. The default is 50 ms.
    pub initial_backoff: Duration,
    /// No delay exceeds this, jitter included. At least `initial_backoff`; the default is 200 ms.
    pub max_backoff: Duration,
    /// How far a delay may move either way, as a share of it: 0 to 1. The default is 0.2.
    pub jitter_ratio: f64,
    /// Stops retries while most attempts fail. The default is none.
    pub throttle: Option<Throttle>,
}

impl Default for RetryOptions {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            initial_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_millis(200),
            jitter_ratio: 0.2,
            throttle: None,
        }
    }
}

/// The settings of [`Retry::Custom`].
#[derive(Clone)]
pub struct CustomRetry {
    /// Attempts in all, the first included: 1 to 10.
    pub max_attempts: u32,
    /// Stops retries while most attempts fail.
    pub throttle: Option<Throttle>,
    policy: Arc<dyn RetryPolicy>,
}

impl fmt::Debug for CustomRetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomRetry")
            .field("policy", &self.policy.name())
            .field("max_attempts", &self.max_attempts)
            .field("throttle", &self.throttle)
            .finish()
    }
}

/// Decides whether a failed attempt is retried. Any `Fn(&FailedAttempt) -> Option<Duration>` is one.
///
/// It is not asked after the last attempt, or about a deadline, the caller's cancellation or stop.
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
#[derive(Clone, Copy, Debug)]
pub struct FailedAttempt<'a> {
    method: Method<'a>,
    attempt: u32,
    status: &'a Status,
    elapsed: Duration,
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

    /// How it failed.
    pub fn status(&self) -> &'a Status {
        self.status
    }

    /// The time since the first attempt began.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
