//! Retry and hedging, as users set them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use retune_core::throttle::Throttle;
use tonic::Code;

use super::{Codes, RetryPolicy, check_timeout};
use crate::error::{Error, require};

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
#[non_exhaustive]
pub enum Retry {
    /// One attempt.
    #[default]
    Disabled,
    /// Retries some codes with exponential backoff: by default UNAVAILABLE, as for a lost connection.
    BuiltIn(RetryOptions),
    /// Asks a [`RetryPolicy`]. Make one with [`Retry::custom`].
    Custom(CustomRetry),
    /// Starts further attempts beside one that is slow, by gRFC A6.
    Hedged(HedgeOptions),
}

impl Retry {
    /// Lets `policy` choose which failures to retry and when, up to `max_attempts` in all.
    pub fn custom(max_attempts: u32, policy: impl RetryPolicy) -> Self {
        let policy = Arc::new(policy);
        Self::Custom(CustomRetry { max_attempts, attempt_timeout: None, throttle: None, policy })
    }

    /// Adds a throttle in any mode. It leaves [`Retry::Disabled`] as it is.
    #[must_use]
    pub fn throttled(mut self, throttle: Throttle) -> Self {
        match &mut self {
            Self::Disabled => {}
            Self::BuiltIn(options) => options.throttle = Some(throttle),
            Self::Custom(custom) => custom.throttle = Some(throttle),
            Self::Hedged(options) => options.throttle = Some(throttle),
        }
        self
    }

    pub(crate) fn is_enabled(&self) -> bool {
        !matches!(self, Self::Disabled)
    }

    #[inline]
    pub(crate) fn bounds(&self) -> Bounds {
        let (max_attempts, attempt_timeout, throttle) = match self {
            Self::Disabled => (1, None, None),
            Self::BuiltIn(it) => (it.max_attempts, it.attempt_timeout, it.throttle),
            Self::Custom(it) => (it.max_attempts, it.attempt_timeout, it.throttle),
            Self::Hedged(it) => (it.max_attempts, it.attempt_timeout, it.throttle),
        };
        Bounds { max_attempts, attempt_timeout, throttle }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Bounds { max_attempts: attempts, attempt_timeout, throttle } = self.bounds();
        require((1..=10).contains(&attempts), "max_attempts", "from 1 to 10", attempts)?;
        check_timeout("attempt_timeout", attempt_timeout)?;
        if let Some(Throttle { max_tokens: tokens, token_ratio: ratio }) = throttle {
            require((1..=1000).contains(&tokens), "max_tokens", "from 1 to 1000", tokens)?;
            require((0.001..=1000.0).contains(&ratio), "token_ratio", "from 0.001 to 1000", ratio)?;
        }
        let check_codes =
            |codes: Codes| require(!codes.contains(Code::Ok), "codes", "failures, not OK", codes);
        match *self {
            Self::BuiltIn(RetryOptions {
                codes,
                initial_backoff,
                max_backoff,
                multiplier,
                jitter_ratio: jitter,
                ..
            }) => {
                let at_least = format!("at least `initial_backoff` ({initial_backoff:?})");
                require(max_backoff >= initial_backoff, "max_backoff", &at_least, max_backoff)?;
                let grows = multiplier > 0.0 && multiplier.is_finite();
                require(grows, "multiplier", "above zero", multiplier)?;
                require((0.0..=1.0).contains(&jitter), "jitter_ratio", "from 0 to 1", jitter)?;
                check_codes(codes)
            }
            Self::Hedged(HedgeOptions { codes, budget_ratio: ratio, .. }) => {
                require(
                    (0.001..=10.0).contains(&ratio),
                    "budget_ratio",
                    "from 0.001 to 10",
                    ratio,
                )?;
                check_codes(codes)
            }
            Self::Disabled | Self::Custom(_) => Ok(()),
        }
    }
}

/// The settings that every mode has.
pub(crate) struct Bounds {
    pub(crate) max_attempts: u32,
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) throttle: Option<Throttle>,
}

/// A request extension that allows one call fewer attempts than its policy does, never more.
///
/// ```
/// let mut request = tonic::Request::new(());
/// request.extensions_mut().insert(retune::MaxAttempts(1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaxAttempts(pub u32);

/// The settings of [`Retry::BuiltIn`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryOptions {
    /// Attempts in all, the first included: 1 to 10. The default is 3.
    pub max_attempts: u32,
    /// The codes to retry. The default is UNAVAILABLE.
    pub codes: Codes,
    /// An attempt that takes longer is cancelled, and another may follow. The default is none.
    pub attempt_timeout: Option<Duration>,
    /// The first delay. The default is 50 ms.
    pub initial_backoff: Duration,
    /// Each delay is this many times the last. The default is 2.
    pub multiplier: f64,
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
            codes: Codes::default(),
            attempt_timeout: None,
            initial_backoff: Duration::from_millis(50),
            multiplier: 2.0,
            max_backoff: Duration::from_millis(200),
            jitter_ratio: 0.2,
            throttle: None,
        }
    }
}

/// The settings of [`Retry::Hedged`].
///
/// ```
/// use std::time::Duration;
/// use retune::{HedgeOptions, Retry};
///
/// let hedged = Retry::Hedged(HedgeOptions { delay: Duration::from_millis(20), ..Default::default() });
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HedgeOptions {
    /// Attempts in all, the first included: 1 to 10. The default is 2.
    pub max_attempts: u32,
    /// The time from the start of one attempt to the start of the next. The default is 100 ms.
    pub delay: Duration,
    /// These codes start the next attempt at once, and any other ends the call. The default is
    /// UNAVAILABLE.
    pub codes: Codes,
    /// An attempt that takes longer is cancelled, and another may follow. The default is none.
    pub attempt_timeout: Option<Duration>,
    /// The hedges that each call earns for its channel, which saves up to 100: 0.001 to 10. The
    /// default is 0.1.
    pub budget_ratio: f64,
    /// Stops hedges while most attempts fail. The default is none.
    pub throttle: Option<Throttle>,
}

impl Default for HedgeOptions {
    fn default() -> Self {
        Self {
            max_attempts: 2,
            delay: Duration::from_millis(100),
            codes: Codes::default(),
            attempt_timeout: None,
            budget_ratio: 0.1,
            throttle: None,
        }
    }
}

/// The settings of [`Retry::Custom`].
#[derive(Clone)]
pub struct CustomRetry {
    /// Attempts in all, the first included: 1 to 10.
    pub max_attempts: u32,
    /// An attempt that takes longer is cancelled, and another may follow. The default is none.
    pub attempt_timeout: Option<Duration>,
    /// Stops retries while most attempts fail.
    pub throttle: Option<Throttle>,
    pub(crate) policy: Arc<dyn RetryPolicy>,
}

impl fmt::Debug for CustomRetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomRetry")
            .field("policy", &self.policy.name())
            .field("max_attempts", &self.max_attempts)
            .field("attempt_timeout", &self.attempt_timeout)
            .field("throttle", &self.throttle)
            .finish()
    }
}
