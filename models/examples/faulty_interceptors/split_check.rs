//! A prepaid balance, from which each call takes one credit.

use retune::{Call, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::Scenario;
use tokio::sync::Mutex;
use tonic::Status;

struct Faulty(Mutex<i32>);

impl Interceptor for Faulty {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        if *self.0.lock().await < 1 {
            return Err(Status::resource_exhausted("no credit"));
        }
        // The fault: another call can pass the check before this one has the lock again.
        *self.0.lock().await -= 1;
        next.run(call).await
    }
}

struct Fixed(Mutex<i32>);

impl Interceptor for Fixed {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let mut credit = self.0.lock().await;
        if *credit < 1 {
            return Err(Status::resource_exhausted("no credit"));
        }
        *credit -= 1;
        drop(credit);
        next.run(call).await
    }
}

fn scenario(prepaid: impl Interceptor) -> Scenario<ServerPolicy> {
    Scenario::server(|policy| policy.interceptors.push(prepaid))
        .stop(None)
        .always("one credit buys one call", |history| history.attempts().count() <= 1)
}

pub fn faulty() -> Scenario<ServerPolicy> {
    scenario(Faulty(Mutex::new(1)))
}

pub fn fixed() -> Scenario<ServerPolicy> {
    scenario(Fixed(Mutex::new(1)))
}
