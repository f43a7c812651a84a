//! The harness for calls: what it reaches, what it catches, and what it says.

mod faults;
mod limits;
mod reach;
mod rollouts;
mod search;
mod stock;
mod streams;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;

use retune::{AnyPolicy, Call, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::{Explorer, Failure, History, Scenario, check};

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Does something before the call, and something after it.
struct Around<B, A>(B, A);

impl<B, A> Interceptor for Around<B, A>
where
    B: Fn() -> Work + Send + Sync + 'static,
    A: Fn(&Outcome) -> Work + Send + Sync + 'static,
{
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0().await;
        let outcome = next.run(call).await;
        self.1(&outcome).await;
        outcome
    }
}

fn before<F: Future<Output = ()> + Send + 'static>(
    work: impl Fn() -> F + Send + Sync + 'static,
) -> Scenario<ServerPolicy> {
    let around = Around(move || Box::pin(work()) as Work, |_: &Outcome| Box::pin(async {}) as Work);
    Scenario::server(|policy| policy.interceptors.push(around))
}

fn after<F: Future<Output = ()> + Send + 'static>(
    work: impl Fn(tonic::Code) -> F + Send + Sync + 'static,
) -> Scenario<ServerPolicy> {
    let code =
        |outcome: &Outcome| outcome.as_ref().map_or_else(|it| it.code(), |_| tonic::Code::Ok);
    let after = move |outcome: &Outcome| Box::pin(work(code(outcome))) as Work;
    Scenario::server(|policy| {
        policy.interceptors.push(Around(|| Box::pin(async {}) as Work, after))
    })
}

/// Turns off everything but replies.
fn calm<P: AnyPolicy>(scenario: Scenario<P>) -> Scenario<P> {
    scenario.failures([]).cancellation(false).stalls(false).deadline(None).stop(None)
}

/// The shortest failure, which must also replay.
fn failure<P: AnyPolicy>(scenario: impl Fn() -> Scenario<P>) -> Failure {
    let failure = Explorer::default().explore(&scenario).unwrap_err();
    let replayed = Explorer::default().replay(&failure.schedule, scenario).unwrap_err();
    assert_eq!((&replayed.fault, &replayed.steps), (&failure.fault, &failure.steps));
    failure
}

/// What `read` returns at the ends of all schedules.
fn outcomes<P: AnyPolicy, T: Ord + 'static>(
    scenario: impl Fn() -> Scenario<P>,
    read: fn(&History) -> T,
) -> Vec<T> {
    let seen = Rc::new(RefCell::new(BTreeSet::new()));
    let report = check(|| {
        let seen = Rc::clone(&seen);
        scenario().finally("", move |history| {
            seen.borrow_mut().insert(read(history));
            true
        })
    });
    assert!(report.exhaustive);
    seen.take().into_iter().collect()
}
