//! Every name that this application's documents may use.

use std::time::Duration;

use retune::FailedAttempt;
use retune::config::Registry;
use retune::stock::Tag;
use serde::Deserialize;
use tonic::Code;

use super::canary::canary;
use super::tenant::TenantCheck;

#[derive(Deserialize)]
struct Linear {
    step: Duration,
}

/// The stock interceptors, `tenant`, `canary`, a second tag, and the retry policy `linear`.
pub fn registry() -> Registry {
    Registry::with_stock()
        .interceptor("tenant", |check: TenantCheck| Ok(check))
        .composite("canary", canary)
        .interceptor("trial-tag", |tag: Tag| Ok(tag))
        .retry_policy("linear", |Linear { step }| {
            Ok(move |failed: &FailedAttempt<'_>| {
                let is_transient = failed.status().code() == Code::Unavailable;
                is_transient.then(|| step.saturating_mul(failed.attempt()))
            })
        })
}
