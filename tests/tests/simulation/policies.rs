//! Policy updates on both sides, all the while. None of them may cost a healthy call anything.

use std::time::Duration;

use fastrand::Rng;
use retune::{Call, Chain, Interceptor, Next, Outcome, Policy, Retry, RetryOptions};
use retune_tests::millis;

use crate::fleet::Fleet;
use crate::ledger::{Ledger, call_id};
use crate::script::{Method, Script};
use crate::traffic::pause;

/// What a call is entitled to under a policy.
pub struct Terms {
    pub timeout: Duration,
    pub sets_timeout: bool,
    pub max_attempts: usize,
}

pub fn terms(policy: &Policy, script: &Script) -> Terms {
    let is_unary = matches!(script.method, Method::Get | Method::Put | Method::Tell);
    let default = policy.timeout.filter(|_| is_unary && script.trusts_policy);
    let max_attempts = match &policy.retry {
        Retry::BuiltIn(options) => options.max_attempts as usize,
        _ => 1,
    };
    Terms {
        timeout: default.unwrap_or(script.timeout),
        sets_timeout: default.is_none(),
        max_attempts,
    }
}

/// Never returns.
pub async fn keep_changing(fleet: &Fleet, mut rng: Rng) {
    loop {
        if rng.bool() {
            change_client(fleet, &mut rng);
        } else {
            change_server(fleet, &mut rng);
        }
        pause(&mut rng, 0..1_500).await;
    }
}

fn change_client(fleet: &Fleet, rng: &mut Rng) {
    let (client, mut next) = (fleet.any_client(rng), Policy::default());
    // One in four is the empty policy, which has a path of its own.
    if rng.u8(..4) > 0 {
        if rng.bool() {
            next.interceptors = Chain::new().with(Witness(fleet.ledger.clone())).with(Reader);
        }
        next.timeout = rng.bool().then(|| millis(rng.u64(2_000..4_000)));
        if rng.bool() {
            let max_attempts = rng.u32(2..=4);
            next.retry = Retry::BuiltIn(RetryOptions { max_attempts, ..Default::default() });
        }
    }
    fleet.ledger.tell("client update", format_args!("client {client}, {next:?}"));
    fleet.clients[client].channel.control().update(|policy| *policy = next.clone()).unwrap();
}

fn change_server(fleet: &Fleet, rng: &mut Rng) {
    let server = fleet.any_servers(rng, 1)[0];
    let chain = if rng.bool() { Chain::new().with(Reader) } else { Chain::new() };
    if let Some(control) = fleet.control(server) {
        fleet.ledger.tell("server update", format_args!("server {server}, {chain:?}"));
        control.set_interceptors(chain).unwrap();
    }
}

/// Checks that a call has the generation that was current as it started.
struct Witness(Ledger);

impl Interceptor for Witness {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let (id, seen) = (call_id(call.metadata()), call.generation());
        let current = self.0.entries().calls[id].generation;
        self.0.require(seen == current, || format!("call {id} has generation {seen}"));
        next.run(call).await
    }
}

/// Puts every message through the code that shows it to interceptors.
struct Reader;

impl Interceptor for Reader {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        call.on_request_message(|_| ());
        call.on_response_message(|_| ());
        next.run(call).await
    }
}
