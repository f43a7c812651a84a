//! Policy updates on both sides, all the while. None of them may cost a healthy call anything.

use std::time::Duration;

use fastrand::Rng;
use retune::{
    Breaker, CircuitBreaker, FailedAttempt, HedgeOptions, Limits, Policy, Retry, RetryOptions,
    Rule, ServerPolicy,
};
use retune_tests::{GET, millis, secs};
use tonic::Code;

use crate::fleet::Fleet;
use crate::interceptors::{Witness, any_chain};
use crate::routing;
use crate::script::{Method, Script};
use crate::traffic::{LONGEST_TIMEOUT, pause};

const SERVICE: &str = "/echo.Echo/*";

/// What a call is entitled to under a policy, worked out from the manual.
pub struct Terms {
    pub timeout: Duration,
    pub sets_timeout: bool,
    pub max_attempts: u32,
}

pub fn terms(policy: &Policy, script: &Script) -> Terms {
    let own = policy.methods.get(&format!("/echo.Echo/{:?}", script.method));
    let rules = || own.into_iter().chain(policy.methods.get(SERVICE));
    let timeout = |of: fn(&Rule) -> Option<Option<Duration>>, top| match script.method {
        Method::Get | Method::Put | Method::Tell => rules().find_map(of).unwrap_or(top),
        _ => own.and_then(of).flatten(),
    };
    let default = timeout(|rule| rule.timeout, policy.timeout).filter(|_| script.trusts_policy);
    let longest = timeout(|rule| rule.max_timeout, policy.max_timeout).unwrap_or(Duration::MAX);
    let attempts = match rules().find_map(|rule| rule.retry.as_ref()).unwrap_or(&policy.retry) {
        Retry::BuiltIn(options) => options.max_attempts,
        Retry::Hedged(options) => options.max_attempts,
        Retry::Custom(custom) => custom.max_attempts,
        _ => 1,
    };
    Terms {
        timeout: default.unwrap_or(script.timeout).min(longest),
        sets_timeout: default.is_none(),
        max_attempts: attempts.min(script.max_attempts.unwrap_or(u32::MAX)),
    }
}

/// Never returns.
pub async fn keep_changing(fleet: &Fleet, mut rng: Rng) {
    loop {
        let ledger = &fleet.ledger;
        // One in five is the empty policy, which has a path of its own.
        let is_empty = rng.u8(..5) == 0;
        if rng.bool() {
            let client = fleet.any_client(&mut rng);
            let next = if is_empty { Policy::default() } else { for_client(fleet, &mut rng) };
            ledger.tell("client update", format_args!("client {client}, {next:?}"));
            fleet.clients[client].channel.control().update(|it| *it = next.clone()).unwrap();
        } else {
            let server = rng.usize(..fleet.hosts.len());
            let next = if is_empty { ServerPolicy::default() } else { for_server(&mut rng) };
            if let Some(control) = fleet.control(server) {
                ledger.tell("server update", format_args!("server {server}, {next:?}"));
                // The top-level limits are the overload's to set.
                let edit = |policy: &mut ServerPolicy| {
                    policy.limits = std::mem::replace(policy, next.clone()).limits;
                };
                control.update(edit).unwrap();
            }
        }
        pause(&mut rng, 0..1_200).await;
    }
}

fn for_client(fleet: &Fleet, rng: &mut Rng) -> Policy {
    let mut policy = Policy::default();
    policy.interceptors = any_chain(rng);
    if rng.u8(..3) == 0 {
        policy.interceptors.push(Witness(fleet.ledger.clone()));
    }
    policy.attempt_interceptors = any_chain(rng);
    if rng.u8(..3) == 0 {
        policy.attempt_interceptors.push(Witness(fleet.ledger.clone()));
    }
    (policy.timeout, policy.max_timeout) = (any_timeout(rng), any_timeout(rng));
    policy.retry = any_retry(rng);
    for pattern in [SERVICE, GET, "/echo.Echo/Put", "/echo.Echo/Chat"] {
        if rng.u8(..3) == 0 {
            let rule = policy.rule(pattern);
            rule.interceptors = any_chain(rng);
            rule.timeout = rng.bool().then(|| any_timeout(rng));
            rule.max_timeout = rng.bool().then(|| any_timeout(rng));
            rule.retry = [SERVICE, GET].contains(&pattern).then(|| any_retry(rng));
        }
    }

    routing::vary(&mut policy, fleet, rng);
    let breaker = CircuitBreaker { failures: rng.u32(1..4), cool_down: secs(rng.u64(1..10)) };
    policy.breaker = rng.choice([None, Some(Breaker::Off), Some(Breaker::On(breaker))]).unwrap();
    policy.health_check = rng.bool().then(|| rng.choice(["", "echo.Echo"]).unwrap().to_owned());
    policy.wait_for_ready = (rng.u8(..4) == 0).then_some(true);
    policy
}

fn any_timeout(rng: &mut Rng) -> Option<Duration> {
    rng.bool().then(|| millis(rng.u64(2_000..5_000)))
}

fn any_retry(rng: &mut Rng) -> Retry {
    let (max_attempts, attempt_timeout) = (rng.u32(2..=4), rng.bool().then_some(millis(800)));
    let delay = millis(rng.choice([1, 5, 50]).unwrap());
    match rng.u8(..6) {
        0 | 1 => {
            Retry::BuiltIn(RetryOptions { max_attempts, attempt_timeout, ..Default::default() })
        }
        2 | 3 => {
            let usual = HedgeOptions::default();
            Retry::Hedged(HedgeOptions { max_attempts, attempt_timeout, delay, ..usual })
        }
        4 => Retry::custom(max_attempts, move |failed: &FailedAttempt| {
            (failed.status().code() != Code::DataLoss).then_some(delay)
        }),
        _ => Retry::Disabled,
    }
}

/// Its timeouts and limits are too generous for any call to meet.
fn for_server(rng: &mut Rng) -> ServerPolicy {
    let mut policy = ServerPolicy::default();
    policy.interceptors = any_chain(rng);
    policy.timeout = rng.bool().then_some(LONGEST_TIMEOUT);
    for pattern in [SERVICE, GET, "/echo.Echo/Upload"] {
        if rng.u8(..3) == 0 {
            let rule = policy.rule(pattern);
            rule.interceptors = any_chain(rng);
            let (concurrency, rate) = (Some(rng.u32(200..300)), rng.bool().then_some(1e5));
            rule.limits = Limits { concurrency, rate, ..Limits::default() };
        }
    }
    crate::limits::vary(&mut policy, rng);
    policy
}
