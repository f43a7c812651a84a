//! Updates and rollouts on both sides, all the while. None may cost a healthy call anything.

use std::time::Duration;

use fastrand::Rng;
use retune::{
    Breaker, CircuitBreaker, FailedAttempt, HedgeOptions, Limits, Policy, Retry, RetryOptions,
    Rule, ServerPolicy, Snapshot,
};
use retune_tests::{GET, millis, secs};
use tonic::Code;

use crate::fleet::Fleet;
use crate::interceptors::{Witness, any_chain};
use crate::script::{Method, Script};
use crate::traffic::{LONGEST_TIMEOUT, pause};
use crate::{rollouts, routing};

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
        // One in five is the empty policy, which has a path of its own.
        let (is_empty, is_rollout) = (rng.u8(..5) == 0, rng.u8(..5) < 2);
        if rng.bool() {
            let next = if is_empty { Policy::default() } else { for_client(fleet, &mut rng) };
            change_client(fleet, next, is_rollout, &mut rng);
        } else {
            let next = if is_empty { ServerPolicy::default() } else { for_server(&mut rng) };
            change_server(fleet, next, is_rollout, &mut rng);
        }
        pause(&mut rng, 0..1_200).await;
    }
}

fn change_client(fleet: &Fleet, mut next: Policy, is_rollout: bool, rng: &mut Rng) {
    let (ledger, client) = (&fleet.ledger, fleet.any_client(rng));
    let control = fleet.clients[client].channel.control();
    if is_rollout {
        copy_timeouts(&control.current().policy, &mut next);
        ledger.tell("client rollout", format_args!("client {client}, {next:?}"));
        let generation = rollouts::start(ledger, control, (next.clone(), next.label.clone()), rng);
        *fleet.clients[client].candidate.lock().unwrap() =
            Some(Snapshot { generation, policy: next });
    } else {
        ledger.tell("client update", format_args!("client {client}, {next:?}"));
        control.update(|it| *it = next.clone()).unwrap();
    }
}

/// A caller must know its deadline, and cannot know which of a rollout's policies it will draw.
fn copy_timeouts(from: &Policy, to: &mut Policy) {
    (to.timeout, to.max_timeout) = (from.timeout, from.max_timeout);
    to.methods.values_mut().for_each(|rule| (rule.timeout, rule.max_timeout) = (None, None));
    for (pattern, Rule { timeout, max_timeout, .. }) in &from.methods {
        let rule = to.rule(pattern);
        (rule.timeout, rule.max_timeout) = (*timeout, *max_timeout);
    }
}

fn change_server(fleet: &Fleet, mut next: ServerPolicy, is_rollout: bool, rng: &mut Rng) {
    let (ledger, server) = (&fleet.ledger, rng.usize(..fleet.hosts.len()));
    let Some(control) = fleet.control(server) else { return };
    // The top-level limits are the overload's to set.
    next.limits = control.current().policy.limits;
    if is_rollout {
        ledger.tell("server rollout", format_args!("server {server}, {next:?}"));
        let label = next.label.clone();
        rollouts::start(ledger, control, (next, label), rng);
    } else {
        ledger.tell("server update", format_args!("server {server}, {next:?}"));
        control.update(|it| *it = next.clone()).unwrap();
    }
}

fn for_client(fleet: &Fleet, rng: &mut Rng) -> Policy {
    let mut policy = Policy::default();
    policy.label = any_label(rng);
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

fn any_label(rng: &mut Rng) -> Option<String> {
    Some(rng.u32(..).to_string())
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
    policy.label = any_label(rng);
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
