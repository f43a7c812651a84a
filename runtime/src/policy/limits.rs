//! How many calls a server takes on, as users set it.

use std::time::Duration;

use super::check_timeout;
use crate::error::{Error, require};

/// Limits on a server's calls, or on those that one rule matches. The default is none.
///
/// A call past a limit gets RESOURCE_EXHAUSTED before any interceptor runs. The counts belong to
/// the server, so no update resets them.
///
/// ```
/// use retune::{Limits, Server};
///
/// let control = Server::builder().build()?.control();
/// control.set_limits(Limits { concurrency: Some(200), queue: 1000, ..Default::default() })?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// How many calls may run at once.
    pub concurrency: Option<u32>,
    /// How many more may wait their turn. It needs `concurrency`.
    pub queue: u32,
    /// How long one may wait. The default is until its deadline.
    pub queue_timeout: Option<Duration>,
    /// How many calls may start or join the queue each second: 0.001 to 10,000,000.
    pub rate: Option<f64>,
    /// How many may do so at once after a lull. It needs `rate`, and the default is a second's worth.
    pub burst: Option<u32>,
}

impl Limits {
    pub(crate) const MAX_CONCURRENCY: u32 = 1_000_000_000;

    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Self { concurrency, queue, queue_timeout, rate, burst } = *self;
        if let Some(calls) = concurrency {
            let valid = (1..=Self::MAX_CONCURRENCY).contains(&calls);
            require(valid, "concurrency", "from 1 to 1000000000", calls)?;
        }
        require(
            queue == 0 || concurrency.is_some(),
            "queue",
            "set only with `concurrency`",
            queue,
        )?;
        if let Some(timeout) = queue_timeout {
            check_timeout("queue_timeout", queue_timeout)?;
            require(
                concurrency.is_some(),
                "queue_timeout",
                "set only with `concurrency`",
                timeout,
            )?;
        }
        if let Some(rate) = rate {
            require((0.001..=1e7).contains(&rate), "rate", "from 0.001 to 10000000", rate)?;
        }
        if let Some(burst) = burst {
            require(burst > 0, "burst", "above zero", burst)?;
            require(rate.is_some(), "burst", "set only with `rate`", burst)?;
        }
        Ok(())
    }
}

/// How one scope's calls are told apart, and what each key may use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeyedLimits {}

/// Checks all the limits of the top of a policy, or of one rule.
pub(crate) fn validate_scope(limits: &Limits, _keyed: Option<&KeyedLimits>) -> Result<(), Error> {
    limits.validate()
}
