//! Turns what a source reads into generations, status and log lines.

use std::time::{Instant, SystemTime};

use tokio::sync::watch;

use super::publisher::{Format, Published, Publisher};
use super::reading::{Contents, Reading};
use crate::config::{Error, Outage, Registry, Rejection, Revision, Status};
use crate::engine::SourceEntry;
use crate::{AnyPolicy, Control};

/// A source's state, from when its first document has been applied.
pub(super) struct Follower<P> {
    publisher: Publisher<P>,
    /// The last reading. The same reading again changes nothing and logs nothing.
    seen: Reading,
    pub(super) origin: String,
    pub(super) status: watch::Sender<Status>,
    /// The status, as metrics see it.
    metrics: SourceEntry,
}

impl<P: AnyPolicy> Follower<P> {
    pub(super) async fn start(
        control: &Control<P>,
        registry: &Registry,
        format: Format,
        origin: String,
        first: Contents,
    ) -> Result<Self, Error> {
        let mut publisher = Publisher::new(control, registry, format);
        let Published { generation, not_applied } = publisher.publish(&first, &origin).await?;
        let status = watch::Sender::new(Status {
            generation,
            not_applied,
            revision: first.revision,
            last_rejection: None,
            stale: false,
            outage: None,
            overridden: false,
            stopped: false,
        });
        let metrics = control.engine.shared.sources.join();
        Ok(Self { publisher, seen: Ok(first), origin, status, metrics })
    }

    pub(super) fn control(&self) -> &Control<P> {
        &self.publisher.control
    }

    pub(super) async fn offer(&mut self, reading: Reading) {
        if let Err(error @ Error::Unreachable { .. }) = reading {
            return self.lost(error);
        }
        if reading != self.seen {
            match &reading {
                Ok(contents) => self.apply(contents).await,
                Err(error) => self.reject(None, error.clone()),
            }
            self.seen = reading;
        }
        self.metrics.set_unreachable(false);
        if self.status.send_if_modified(|status| status.outage.take().is_some()) {
            tracing::info!(source = %self.origin, "the policy source is reachable again");
        }
    }

    async fn apply(&mut self, contents: &Contents) {
        match self.publisher.publish(contents, &self.origin).await {
            Ok(Published { generation, not_applied }) => {
                self.metrics.set_stale(false);
                self.status.send_modify(|status| {
                    (status.revision, status.generation) = (contents.revision, generation);
                    (status.stale, status.overridden) = (false, false);
                    status.not_applied = not_applied;
                });
            }
            Err(Error::Stopped) => {}
            Err(error) => self.reject(Some(contents.revision), error),
        }
    }

    fn reject(&mut self, revision: Option<Revision>, error: Error) {
        tracing::warn!(
            source = %self.origin,
            revision = revision.map(tracing::field::display),
            %error,
            "rejected a document, and kept the last good policy",
        );
        self.metrics.count_rejection();
        self.metrics.set_stale(true);
        self.status.send_modify(|status| {
            status.last_rejection = Some(Rejection { revision, error, at: SystemTime::now() });
            status.stale = true;
        });
    }

    fn lost(&mut self, error: Error) {
        self.metrics.set_unreachable(true);
        let outage = self.status.borrow().outage.clone();
        let since = match outage {
            Some(outage) if outage.error == error => return,
            Some(outage) => outage.since,
            None => {
                tracing::warn!(%error, "lost the policy source, and kept the last good policy");
                Instant::now()
            }
        };
        self.status.send_modify(|status| status.outage = Some(Outage { since, error }));
    }
}
