//! One log event for each call.

use std::fmt;

use serde::Deserialize;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::key::Key;
use crate::error::Error;
use crate::interceptor::{Call, Interceptor, Next, Outcome, Side};

/// Logs each call as it ends, at INFO with the target `retune::audit`: its method, generation,
/// peer or endpoint, status code and duration.
///
/// Metadata is logged only by allow-list. Messages and the status's text never are. The one
/// setting in a document is `metadata`, the list of allowed names.
///
/// ```
/// let chain = retune::Chain::new().with(retune::stock::Audit::new().allow("x-tenant")?);
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Audit {
    #[serde(default)]
    metadata: Vec<Key>,
}

impl Audit {
    /// An audit log with no metadata.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also logs the values of the request metadata with this name.
    pub fn allow(mut self, name: &str) -> Result<Self, Error> {
        self.metadata.push(Key::new(name)?);
        Ok(self)
    }
}

impl Interceptor for Audit {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let method = call.method().path().to_owned();
        let (generation, peer, began) = (call.generation(), call.peer(), Instant::now());
        let endpoints = (call.info().side == Side::Client).then(|| call.endpoints());
        let mut allowed = Vec::new();
        for Key(key) in &self.metadata {
            allowed.extend(call.metadata().get_all(key).iter().map(|value| (key, value.clone())));
        }

        let outcome = next.run(call).await;

        // `Debug` quotes and escapes what the peer wrote, so it cannot pass for another field.
        let metadata = fmt::from_fn(|f| f.debug_map().entries(allowed.iter().cloned()).finish());
        tracing::info!(
            target: "retune::audit",
            method,
            generation,
            peer = peer.map(tracing::field::display),
            endpoint = endpoints.and_then(|it| it.last()),
            code = ?outcome.as_ref().map_or_else(Status::code, |_| Code::Ok),
            elapsed = ?began.elapsed(),
            ?metadata,
            "call",
        );
        outcome
    }

    fn name(&self) -> &str {
        "audit"
    }
}
