//! Turns what a source reads into generations, status and log lines.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tokio::sync::watch;

use super::publisher::{Format, Publisher};
use super::reading::{Contents, Reading};
use crate::config::member::Member;
use crate::config::{Error, NotApplied, Outage, Rejection, Revision, Status};
use crate::engine::SourceEntry;

/// A source's state, from when its first document has been applied.
pub(super) struct Follower {
    publisher: Publisher,
    /// The last reading. The same reading again changes nothing and logs nothing.
    seen: Reading,
    pub(super) origin: String,
    pub(super) status: watch::Sender<Status>,
    /// The status, as each member's metrics see it.
    metrics: Vec<SourceEntry>,
}

impl Follower {
    pub(super) async fn start(
        mut publisher: Publisher,
        origin: String,
        first: Contents,
    ) -> Result<Self, Error> {
        let not_applied = publisher.publish(&first, &origin).await?;
        let revision = first.revision;
        let status = watch::Sender::new(Status {
            revision,
            generation: 0,
            members: Default::default(),
            not_applied: Vec::new(),
            last_rejection: None,
            stale: false,
            outage: None,
            overridden: false,
            stopped: false,
        });
        let members = Arc::clone(&publisher.members);
        let metrics = members.iter().map(|it| it.control.engine.shared.sources.join()).collect();
        let mut follower = Self { publisher, seen: Ok(first), origin, status, metrics };
        follower.applied(revision, not_applied);
        for member in members.iter() {
            member.state().source = Some((follower.origin.clone(), follower.status.subscribe()));
        }
        Ok(follower)
    }

    pub(super) fn members(&self) -> Arc<[Member]> {
        Arc::clone(&self.publisher.members)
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
        self.metrics.iter_mut().for_each(|entry| entry.set_unreachable(false));
        if self.status.send_if_modified(|status| status.outage.take().is_some()) {
            tracing::info!(source = %self.origin, "the policy source is reachable again");
        }
    }

    async fn apply(&mut self, contents: &Contents) {
        match self.publisher.publish(contents, &self.origin).await {
            Ok(not_applied) => self.applied(contents.revision, not_applied),
            Err(Error::Stopped) => {}
            Err(error) => self.reject(Some(contents.revision), error),
        }
    }

    fn applied(&mut self, revision: Revision, not_applied: Vec<NotApplied>) {
        let mut status = self.status.borrow().clone();
        let mut generations = self.publisher.generations();
        if self.publisher.format == Format::Group {
            status.generation += 1;
            status.members = generations.map(|(it, number)| (it.name.clone(), number)).collect();
        } else if let Some((_, generation)) = generations.next() {
            status.generation = generation;
        }
        let (source, generation) = (&self.origin, status.generation);
        tracing::info!(%source, %revision, generation, "applied a document");
        if let Some(first) = not_applied.first() {
            let count = not_applied.len();
            tracing::warn!(%source, count, %first, "parts of it were not applied");
        }
        self.metrics.iter_mut().for_each(|entry| entry.set_stale(false));
        let overridden = is_overridden(&self.publisher.members, &status);
        let status = Status { revision, not_applied, stale: false, overridden, ..status };
        self.status.send_replace(status);
    }

    fn reject(&mut self, revision: Option<Revision>, error: Error) {
        tracing::warn!(
            source = %self.origin,
            revision = revision.map(tracing::field::display),
            error = %error.clone().into_public(),
            "rejected a document, and kept the last good policy",
        );
        for entry in &mut self.metrics {
            entry.count_rejection();
            entry.set_stale(true);
        }
        self.status.send_modify(|status| {
            status.last_rejection = Some(Rejection { revision, error, at: SystemTime::now() });
            status.stale = true;
        });
    }

    fn lost(&mut self, error: Error) {
        self.metrics.iter_mut().for_each(|entry| entry.set_unreachable(true));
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

/// Whether any member runs another generation than the source gave it.
pub(super) fn is_overridden(members: &[Member], status: &Status) -> bool {
    members.iter().any(|member| {
        let single = member.name.is_empty().then_some(&status.generation);
        let ours = single.or(status.members.get(&member.name));
        ours.is_some_and(|ours| *ours != member.control.generation())
    })
}
