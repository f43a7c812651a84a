//! Interceptors that change no call's result, but take it down each of the engine's paths.

use fastrand::Rng;
use retune::{Call, Chain, Interceptor, Next, Outcome};
use retune_tests::{GET, Note, millis};
use tokio::time::sleep;

use crate::ledger::{Ledger, call_id};

/// Half of them are empty.
pub fn any_chain(rng: &mut Rng) -> Chain {
    let mut chain = Chain::new();
    for _ in 0..rng.choice([0, 0, 1, 2]).unwrap() {
        match rng.u8(..3) {
            0 => chain.push(Watcher),
            1 => chain.push(Checker),
            _ => chain.push(Sleeper { before: rng.u64(0..3), after: rng.u64(0..3) }),
        }
    }
    chain
}

/// Checks that a call, and each of its attempts, has the generation that was current at its start,
/// or else that all of them have the candidate's.
pub struct Witness(pub Ledger);

impl Interceptor for Witness {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let (id, seen) = (call_id(call.metadata()), call.generation());
        let current = {
            let entry = &mut self.0.entries().calls[id];
            if entry.candidate.take() == Some(seen) {
                entry.generation = seen;
            }
            entry.generation
        };
        self.0.require(seen == current, || format!("call {id} has generation {seen}"));
        next.run(call).await
    }
}

struct Watcher;

impl Interceptor for Watcher {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        call.on_request_message(|_| ());
        call.on_response_message(|_| ());
        next.run(call).await
    }
}

/// Holds back each request message until it has passed it.
struct Checker;

impl Interceptor for Checker {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        if call.method().path() == GET {
            let note: Note = call.request().await?;
            call.set_request(&note);
        } else {
            call.check_request_messages(|_| Ok(()));
        }
        next.run(call).await
    }
}

/// In milliseconds.
struct Sleeper {
    before: u64,
    after: u64,
}

impl Interceptor for Sleeper {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        sleep(millis(self.before)).await;
        let outcome = next.run(call).await;
        sleep(millis(self.after)).await;
        outcome
    }
}
