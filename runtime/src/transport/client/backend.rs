//! One address of the target, and the task that keeps a connection to it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Settings;
use super::breaker::Breaker;
use super::connection::Remote;
use super::dial::{dial, scheme};
use super::pool::{Pool, State};
use super::target::Endpoint;
use crate::contain::contain_io;
use crate::rt::Latch;
use crate::transport::jitter;

/// Keeps a server that accepts and at once closes connections from being dialled in a hot loop.
const MIN_REDIAL: Duration = Duration::from_millis(100);

pub(super) struct Backend {
    pub(super) id: u64,
    pub(super) endpoint: Endpoint,
    /// Calls from their pick to their trailers.
    pub(super) load: AtomicUsize,
    pub(super) breaker: Option<Breaker>,
    /// A call needs a connection now.
    pub(super) wanted: Notify,
    /// The address has left the target.
    pub(super) removed: Latch,
}

impl Backend {
    pub(super) fn new(id: u64, endpoint: Endpoint, settings: &Settings) -> Self {
        Self {
            id,
            endpoint,
            load: AtomicUsize::new(0),
            breaker: settings.breaker.map(Breaker::new),
            wanted: Notify::new(),
            removed: Latch::default(),
        }
    }

    pub(super) async fn keep_connected(self: &Arc<Self>, pool: &Arc<Pool>) {
        let mut backoff = Backoff::new(&pool.settings);
        loop {
            let (dialled, outages) = (Instant::now(), pool.outages());
            let settings = &pool.settings;
            let remote = Remote {
                name: self.endpoint.place.to_string(),
                scheme: scheme(settings),
                authority: settings.authority.as_ref().unwrap_or(&self.endpoint.authority).clone(),
            };
            let dial = contain_io("the connector", dial(&self.endpoint, settings));
            let pause = match pool.opener.open(dial, remote).await {
                Ok(connection) => {
                    backoff = Backoff::new(&pool.settings);
                    pool.set_state(self, State::Ready(Arc::clone(&connection)));
                    connection.retired().await;
                    pool.set_state(self, State::Idle);
                    // A lone server that has just gone is probably not back yet, and a failed dial
                    // would turn calls away for a whole backoff. So wait for a call.
                    if pool.has_one_backend() { Duration::MAX } else { MIN_REDIAL }
                }
                Err(error) => {
                    let reason = format!("cannot connect to {}: {error}", self.endpoint.place);
                    tracing::debug!(reason, "a dial failed");
                    if !pool.dial_failed(self, reason, outages) {
                        continue;
                    }
                    backoff.next()
                }
            };
            pool.refresh.notify_one();
            _ = timeout(pause.saturating_sub(dialled.elapsed()), self.wanted.notified()).await;
        }
    }
}

/// The delays of gRPC's connection backoff document: times 1.6 each, with 20% jitter.
pub(super) struct Backoff {
    next: Duration,
    max: Duration,
}

impl Backoff {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { next: settings.initial_backoff, max: settings.max_backoff }
    }

    pub(super) fn next(&mut self) -> Duration {
        let delay = jitter(self.next, 0.2);
        self.next = (self.next.saturating_mul(8) / 5).min(self.max);
        delay
    }
}
