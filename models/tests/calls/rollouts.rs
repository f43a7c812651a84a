//! Scenarios with a rollout, in which an old and a new instance of an interceptor run side by side.

use std::sync::Arc;

use retune::{Call, Chain, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::{Scenario, check};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{calm, failure};

struct OneAtATime(Arc<Semaphore>);

impl Interceptor for OneAtATime {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let _permit = self.0.try_acquire().map_err(|_| Status::resource_exhausted("busy"))?;
        next.run(call).await
    }
}

fn scenario(shares_its_permit: bool) -> Scenario<ServerPolicy> {
    let permit = || Arc::new(Semaphore::new(1));
    let old = permit();
    let new = if shares_its_permit { Arc::clone(&old) } else { permit() };
    calm(Scenario::server(|policy| policy.interceptors.push(OneAtATime(old))))
        .rollout(move |policy| policy.interceptors = Chain::new().with(OneAtATime(new.clone())))
        .always("one call is served at a time", |history| history.in_service() <= 1)
}

#[test]
fn state_that_the_candidate_does_not_share_is_found() {
    let failure = failure(|| scenario(false));
    assert_eq!(failure.schedule.split(' ').count(), 3);
    assert!(failure.schedule.contains("roll-out") && failure.schedule.contains(":candidate"));
}

#[test]
fn shared_state_holds_through_either_verdict() {
    assert!(check(|| scenario(true).cancellation(true)).exhaustive);
}
