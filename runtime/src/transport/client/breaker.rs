//! Steers calls away from an endpoint that keeps failing.

use std::sync::Mutex;

use tokio::time::Instant;
use tonic::Code;

use crate::policy::balancing::CircuitBreaker;
use crate::rt::lock;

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
