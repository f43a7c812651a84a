//! A quota of request messages that all streams share, with a planted fault and its fix.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use retune::{Call, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::{Explorer, Scenario, StreamingCall, check};
use tonic::{Code, Status};

const QUOTA: usize = 3;

/// Counts a message, unless the quota is spent.
fn spend(used: &AtomicUsize) -> Result<(), Status> {
    // Relaxed, throughout this file: the count is the only data.
    let spent = used.fetch_update(Relaxed, Relaxed, |used| (used < QUOTA).then_some(used + 1));
    spent.map(drop).map_err(|_| Status::resource_exhausted("over quota"))
}

#[derive(Default)]
struct Faulty(AtomicUsize);

impl Interceptor for Faulty {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        // The fault: a stream spends from its own copy of the count, and settles up as it ends.
        let before = self.0.load(Relaxed);
        let copy = Arc::new(AtomicUsize::new(before));
        let used = Arc::clone(&copy);
        call.check_request_messages(move |_| spend(&used));
        let outcome = next.run(call).await;
        self.0.fetch_add(copy.load(Relaxed) - before, Relaxed);
        outcome
    }
}

#[derive(Default)]
struct Fixed(Arc<AtomicUsize>);

impl Interceptor for Fixed {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let used = Arc::clone(&self.0);
        call.check_request_messages(move |_| spend(&used));
        next.run(call).await
    }
}

fn scenario<I: Interceptor + Default>() -> Scenario<ServerPolicy> {
    Scenario::server(|policy| policy.interceptors.push(I::default()))
        .streams(2, StreamingCall::client_streaming(["a", "b"]))
        .failures([])
        .deadline(None)
        .stop(None)
        .always("the quota is kept", |history| history.requests().count() <= QUOTA)
        .always("a stream is refused only once the quota is spent", |history| {
            let mut statuses = history.calls.iter().filter_map(|call| call.status.as_ref());
            let any_refused = statuses.any(|status| status.code() == Code::ResourceExhausted);
            !any_refused || history.requests().count() == QUOTA
        })
}

#[test]
fn two_streams_overspend_the_quota() {
    let failure = Explorer::default().explore(scenario::<Faulty>).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.fault, "\"the quota is kept\" does not hold");
    assert_eq!(failure.schedule.matches("send").count(), QUOTA + 1);
    assert!(Explorer::default().replay(&failure.schedule, scenario::<Fixed>).is_ok());
}

#[test]
fn its_fix_passes() {
    assert!(check(scenario::<Fixed>).exhaustive);
}
