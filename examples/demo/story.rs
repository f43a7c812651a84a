//! What goes wrong, and the edits that mend it.

use std::time::Duration;

use retune::{
    Balancer, Breaker, CircuitBreaker, Limits, Policy, Retry, RetryOptions, ServerPolicy,
};

use crate::service::{CAPACITY, WORKERS};

pub const ACT_LENGTH: Duration = Duration::from_secs(3);

/// Its edits stay in force in the acts that follow.
pub struct Act {
    pub label: &'static str,
    pub narration: &'static str,
    pub calls_per_second: u32,
    pub is_a_backend_hung: bool,
    pub edit_client: fn(&mut Policy),
    pub edit_server: fn(&mut ServerPolicy),
}

const CALM: Act = Act {
    label: "",
    narration: "",
    calls_per_second: CAPACITY * 3 / 5,
    is_a_backend_hung: false,
    edit_client: |_| {},
    edit_server: |_| {},
};

const RUSH: Act = Act { calls_per_second: CAPACITY * 4, ..CALM };

pub const STORY: [Act; 5] = [
    Act {
        label: "healthy",
        narration: "round robin, with a timeout of 1 s",
        edit_client: |policy| {
            policy.balancer = Some(Balancer::RoundRobin);
            policy.timeout = Some(Duration::from_secs(1));
        },
        ..CALM
    },
    Act {
        label: "a backend hangs",
        narration: "one backend takes calls and answers none",
        is_a_backend_hung: true,
        ..CALM
    },
    Act {
        label: "  mended",
        narration: "EDIT the client: retry after an attempt timeout, and a circuit breaker",
        is_a_backend_hung: true,
        edit_client: |policy| {
            let attempt_timeout = Some(Duration::from_millis(350));
            policy.retry = Retry::BuiltIn(RetryOptions {
                max_attempts: 2,
                attempt_timeout,
                ..Default::default()
            });
            let cool_down = Duration::from_millis(500);
            policy.breaker = Some(Breaker::On(CircuitBreaker { failures: 2, cool_down }));
        },
        ..CALM
    },
    Act {
        label: "overload",
        narration: "that backend is back, but calls come twice as fast as both can serve",
        ..RUSH
    },
    Act {
        label: "  mended",
        narration: "EDIT the servers: limit concurrency, and refuse what a short queue cannot hold",
        edit_server: |policy| {
            let concurrency = Some(WORKERS + 1);
            policy.limits = Limits { concurrency, queue: WORKERS, ..Default::default() };
        },
        ..RUSH
    },
];
