//! Steers calls away from an endpoint that keeps failing.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use tonic::Code;

use crate::contain::lock;
use crate::error::{Error, positive};

/// When to stop picking an endpoint. Each endpoint has its own breaker, which no retry or policy
/// update resets. If every breaker is open, calls go to all endpoints as if none were.
///
/// UNAVAILABLE, INTERNAL, UNKNOWN and DATA_LOSS are failures, and any other reply is a success.
///
/// ```
/// use retune::{Channel, CircuitBreaker};
///
/// let channel = Channel::builder("10.0.0.1:50051,10.0.0.2:50051")
///     .circuit_breaker(CircuitBreaker { failures: 3, ..Default::default() })
///     .build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CircuitBreaker {
    /// This many failures in a row open the breaker. The default is 5.
    pub failures: u32,
    /// An open breaker lets one call through this often, and a success closes it. The default
    /// is 10 s.
    pub cool_down: Duration,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self { failures: 5, cool_down: Duration::from_secs(10) }
    }
}

impl CircuitBreaker {
    pub(super) fn validate(&self) -> Result<(), Error> {
        positive("circuit_breaker.failures", self.failures)?;
        positive("circuit_breaker.cool_down", self.cool_down)
    }
}

pub(super) struct Breaker {
    limits: CircuitBreaker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failures: u32,
    /// When the breaker opened, or last let a call through.
    open_since: Option<Instant>,
}

impl Breaker {
    pub(super) fn new(limits: CircuitBreaker) -> Self {
        Self { limits, state: Mutex::default() }
    }

    pub(super) fn allows(&self) -> bool {
        lock(&self.state).open_since.is_none_or(|since| since.elapsed() >= self.limits.cool_down)
    }

    /// If the breaker is open, this call is its trial, and the next must wait its turn.
    pub(super) fn picked(&self) {
        if let Some(since) = &mut lock(&self.state).open_since {
            *since = Instant::now();
        }
    }

    pub(super) fn record(&self, code: Code) {
        let mut state = lock(&self.state);
        match code {
            Code::Unavailable | Code::Internal | Code::Unknown | Code::DataLoss => {
                state.failures = state.failures.saturating_add(1);
                if state.failures >= self.limits.failures {
                    state.open_since = Some(Instant::now());
                }
            }
            _ => *state = State::default(),
        }
    }
}
