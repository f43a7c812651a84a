//! What the admin thread does between requests.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until};
use tonic::Status;
use tracing::Dispatch;

use super::operator::Operator;
use crate::config::member::Member;
use crate::engine::statistics::Statistics;

/// Code that publishes more often than this has one entry in the history for several generations.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Shared {
    pub(super) operator: Operator,
    /// One for each member.
    pub(super) statistics: Vec<Statistics>,
    pub(super) has_written: Notify,
    /// The runtime and the subscriber that the application had when it bound the service.
    application: (Option<Handle>, Option<Dispatch>),
}

impl Shared {
    pub(super) fn new(members: &[Member]) -> Self {
        let subscriber = tracing::dispatcher::get_default(|dispatch| {
            Some(dispatch.clone()).filter(|it| !it.is::<tracing::subscriber::NoSubscriber>())
        });
        Self {
            operator: Operator::new(members),
            statistics: members.iter().map(|member| member.control.engine.statistics()).collect(),
            has_written: Notify::new(),
            application: (Handle::try_current().ok(), subscriber),
        }
    }

    /// Runs `work` on the admin thread's own blocking pool. It needs no worker of the application's,
    /// but a task that a factory spawns goes there, and so outlives the service.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let shared = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || {
            let (runtime, subscriber) = &shared.application;
            let _runtime = runtime.as_ref().map(Handle::enter);
            let _subscriber = subscriber.as_ref().map(tracing::dispatcher::set_default);
            work(&shared)
        });
        done.await.map_err(|_| Status::internal("the request panicked"))
    }

    pub(super) async fn sample_statistics(&self) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.statistics.iter().for_each(Statistics::sample);
        }
    }

    /// Notes each change in the history when it is made, and takes temporary ones back on time.
    pub(super) async fn follow_changes(self: &Arc<Self>) {
        let each = self.operator.members.iter().map(Member::generations);
        let mut generations = stream::select_all(each).chain(stream::pending());
        loop {
            let expiry = self.run(|shared| shared.operator.expire(Some(Instant::now()))).await;
            sleep(LOOK_INTERVAL).await;
            let expired = async {
                match expiry {
                    Ok(Some(expiry)) => sleep_until(expiry.into()).await,
                    Ok(None) => pending().await,
                    Err(_) => sleep(Duration::from_secs(1)).await,
                }
            };
            tokio::select! {
                () = expired => {}
                () = self.has_written.notified() => {}
                _ = generations.next() => {}
            }
        }
    }
}
