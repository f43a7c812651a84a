//! A bulkhead, which lets one call in at a time.

use std::sync::Arc;

use retune::{Call, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::Scenario;
use tokio::sync::Semaphore;
use tonic::{Code, Status};

struct Faulty(Arc<Semaphore>);

impl Interceptor for Faulty {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0.try_acquire().map_err(|_| Status::resource_exhausted("busy"))?.forget();
        let outcome = next.run(call).await;
        // The fault: a cancelled call returns early, and keeps the permit.
        if outcome.as_ref().is_err_and(|status| status.code() == Code::Cancelled) {
            return outcome;
        }
        self.0.add_permits(1);
        outcome
    }
}

struct Fixed(Arc<Semaphore>);

impl Interceptor for Fixed {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let _permit = self.0.try_acquire().map_err(|_| Status::resource_exhausted("busy"))?;
        next.run(call).await
    }
}

fn scenario<I: Interceptor>(bulkhead: fn(Arc<Semaphore>) -> I) -> Scenario<ServerPolicy> {
    let permits = Arc::new(Semaphore::new(1));
    Scenario::server(|policy| policy.interceptors.push(bulkhead(Arc::clone(&permits))))
        .always("one call is served at a time", |history| history.in_service() <= 1)
        .finally("the permit is back", move |_| permits.available_permits() == 1)
}

pub fn faulty() -> Scenario<ServerPolicy> {
    scenario(Faulty)
}

pub fn fixed() -> Scenario<ServerPolicy> {
    scenario(Fixed)
}
