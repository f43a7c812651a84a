//! An interceptor whose settings are its own fields.

use std::collections::HashSet;

use retune::{Call, Interceptor, Next, Outcome};
use serde::Deserialize;
use tonic::Status;

/// Lets a call through only if it names one allowed tenant in `x-tenant`.
#[derive(Deserialize)]
pub struct TenantCheck {
    /// It has no default, so a document that loses this key is rejected.
    allowed: HashSet<String>,
}

impl Interceptor for TenantCheck {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let mut claims = call.metadata().get_all("x-tenant").into_iter();
        // With two values, the handler might read another than the one checked here.
        let (Some(tenant), None) = (claims.next(), claims.next()) else {
            return Err(Status::unauthenticated("give x-tenant exactly once"));
        };
        if !tenant.to_str().is_ok_and(|tenant| self.allowed.contains(tenant)) {
            return Err(Status::permission_denied("this tenant is not allowed"));
        }
        next.run(call).await
    }
}
