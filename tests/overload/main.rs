//! Adaptive limits, and limits with keys.

mod auto;
mod documents;
mod keys;
mod load;
mod rows;
mod scopes;
mod tenants;

use retune::{KeyedLimits, LimitKey, Limits};

fn concurrency(limit: u32, queue: u32) -> Limits {
    Limits { concurrency: Some(limit), queue, ..Limits::default() }
}

fn by_tenant() -> KeyedLimits {
    KeyedLimits::new(LimitKey::Metadata("x-tenant".into()))
}
