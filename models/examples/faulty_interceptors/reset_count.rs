//! A quota of calls, which an update builds again from its settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use retune::{Call, Chain, Interceptor, Next, Outcome, ServerPolicy};
use retune_models::calls::Scenario;
use tonic::Status;

struct Quota {
    limit: u32,
    used: Arc<AtomicU32>,
}

impl Interceptor for Quota {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        // Relaxed: the count is the only data.
        if self.used.fetch_add(1, Ordering::Relaxed) >= self.limit {
            return Err(Status::resource_exhausted("over quota"));
        }
        next.run(call).await
    }
}

fn scenario(build: impl Fn() -> Quota + 'static) -> Scenario<ServerPolicy> {
    Scenario::server(|policy| policy.interceptors.push(build()))
        .update(move |policy| policy.interceptors = Chain::new().with(build()))
        .always("the quota is kept", |history| history.attempts().count() <= 1)
}

/// The fault: each generation gets a count of its own.
pub fn faulty() -> Scenario<ServerPolicy> {
    scenario(|| Quota { limit: 1, used: Arc::default() })
}

pub fn fixed() -> Scenario<ServerPolicy> {
    let used = Arc::default();
    scenario(move || Quota { limit: 1, used: Arc::clone(&used) })
}
