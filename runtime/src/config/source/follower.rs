//! Turns what a source reads into generations, status and log lines.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use tokio::sync::watch;

use super::memory::Memory;
use super::publisher::{Format, Publisher, has_rollout, off_the_runtime};
use super::reading::{Contents, Reading};
use crate::config::{Error, NotApplied, Outage, Rejection, Revision, RolloutStatus, Status, disk};
use crate::engine::SourceEntry;
use crate::{RollbackReason, Verdict};

/// A source's state, from when its first document has been applied.
pub(super) struct Follower {
    pub(super) publisher: Publisher,
    /// The last reading. The same reading again changes nothing and logs nothing.
    seen: Option<Reading>,
    pub(super) origin: String,
    pub(super) status: watch::Sender<Status>,
    /// The status, as each member's metrics see it.
    metrics: Vec<SourceEntry>,
    memory: Memory,
    /// Where `memory` is kept, and what was last written there.
    file: Option<(PathBuf, Memory)>,
    /// The document that will count as applied if all of its rollouts are promoted.
    awaited: Option<Revision>,
}

impl Follower {
    pub(super) async fn start(
        publisher: Publisher,
        origin: String,
        first: Reading,
        remember_in: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let members = publisher.members.clone();
        let mut follower = Self {
            metrics: members.iter().map(|it| it.control.engine.shared.sources.join()).collect(),
            status: watch::Sender::new(Status::before_any_document()),
            // The process may change its directory later.
            file: remember_in.map(|it| (std::path::absolute(&it).unwrap_or(it), Memory::default())),
            memory: Memory::default(),
            seen: None,
            awaited: None,
            publisher,
            origin,
        };
        follower.begin(first).await?;
        for member in members.iter() {
            member.state().source = Some((follower.origin.clone(), follower.status.subscribe()));
        }
        Ok(follower)
    }

    /// Applies the first document, or the remembered one if that is a rollout or is of no use.
    async fn begin(&mut self, first: Reading) -> Result<(), Error> {
        let Some(remembered) = self.recall().await else { return self.apply_first(first).await };
        if let Ok(contents) = &first
            && !has_rollout(contents.bytes.clone()).await
            && self.apply_first(first.clone()).await.is_ok()
        {
            return Ok(());
        }
        let current = first.as_ref().ok().map(|contents| &contents.bytes);
        match self.publisher.restore(&self.memory, current, &remembered).await {
            Ok(not_applied) => {
                let document = self.publisher.progress.iter().find_map(|it| it.last_good.as_ref());
                let checksum = document.map_or(0, |it| crc32fast::hash(&it.document));
                tracing::warn!(source = %self.origin, "began from {remembered}");
                self.published(Revision::File(checksum), not_applied).await;
                self.offer(first).await;
                Ok(())
            }
            Err(error) => {
                self.report_memory(error);
                self.memory = Memory::default();
                self.apply_first(first).await
            }
        }
    }

    async fn apply_first(&mut self, first: Reading) -> Result<(), Error> {
        let contents = first?;
        self.apply(&contents).await?;
        self.seen = Some(Ok(contents));
        Ok(())
    }

    pub(super) async fn offer(&mut self, reading: Reading) {
        if let Err(error @ Error::Unreachable { .. }) = reading {
            return self.lost(error);
        }
        if Some(&reading) != self.seen.as_ref() {
            self.review().await;
            match &reading {
                Ok(contents) => match self.apply(contents).await {
                    Ok(()) | Err(Error::Stopped) => {}
                    Err(error) => self.reject(Some(contents.revision), error),
                },
                Err(error) => self.reject(None, error.clone()),
            }
            self.seen = Some(reading);
        }
        self.metrics.iter_mut().for_each(|entry| entry.set_unreachable(false));
        if self.status.send_if_modified(|status| status.outage.take().is_some()) {
            tracing::info!(source = %self.origin, "the policy source is reachable again");
        }
    }

    async fn apply(&mut self, contents: &Contents) -> Result<(), Error> {
        if let Some(reason) = self.memory.rollback_of(&contents.bytes) {
            return Err(Error::RolledBack { reason: reason.to_owned() });
        }
        let not_applied = self.publisher.publish(contents.bytes.clone(), &self.origin).await?;
        self.published(contents.revision, not_applied).await;
        Ok(())
    }

    /// Notes that every member has the document, or is trying it.
    async fn published(&mut self, revision: Revision, not_applied: Vec<NotApplied>) {
        if let Some(first) = not_applied.first() {
            let (source, count) = (&self.origin, not_applied.len());
            tracing::warn!(%source, count, %first, "parts of a document were not applied");
        }
        self.remember().await;
        self.metrics.iter_mut().for_each(|entry| entry.set_stale(false));
        let rollouts = self.publisher.each().filter_map(|(member, progress)| {
            let generation = progress.trying.as_ref()?.trial.generation;
            Some((member.name.clone(), RolloutStatus { revision, generation, verdict: None }))
        });
        let (rollouts, status) = (rollouts.collect(), self.status.borrow().clone());
        self.awaited = Some(revision);
        self.show(Status { not_applied, rollouts, stale: false, ..status });
    }

    /// Takes in the verdicts that have come, and notes whether anything has overridden the source.
    pub(super) async fn review(&mut self) {
        let (mut verdicts, mut rejection) = (Vec::new(), None);
        for (index, member) in self.publisher.members.clone().iter().enumerate() {
            member.settle();
            let Some((verdict, document)) = self.publisher.take_verdict(index) else { continue };
            if let Verdict::RolledBack(why) = &verdict {
                let whose = if member.name.is_empty() { "" } else { ": " };
                let reason = format!("{}{whose}{why}", member.name);
                // The lack of a runtime says nothing of the document.
                if *why != RollbackReason::NoRuntime {
                    self.memory.add_rollback(&document, reason.clone());
                }
                rejection = Some((member.name.clone(), Error::RolledBack { reason }));
            }
            self.awaited = self.awaited.filter(|_| verdict == Verdict::Promoted);
            verdicts.push((member.name.clone(), verdict));
        }
        if !verdicts.is_empty() {
            self.remember().await;
        }
        let mut status = self.status.borrow().clone();
        for (name, verdict) in verdicts {
            status.rollouts.entry(name).and_modify(|rollout| rollout.verdict = Some(verdict));
        }
        if let Some((name, error)) = rejection {
            let revision = status.rollouts.get(&name).map(|rollout| rollout.revision);
            self.note_rejection(&mut status, revision, error);
        }
        self.show(status);
    }

    /// Publishes `status`, with what follows from each member's progress.
    fn show(&mut self, mut status: Status) {
        let (publisher, source) = (&self.publisher, &self.origin);
        let applied = self.awaited.take_if(|_| publisher.each().all(|it| it.1.trying.is_none()));
        let given = || publisher.each().filter(|(_, progress)| progress.last_good.is_some());
        if publisher.format == Format::Group {
            status.generation += u64::from(applied.is_some());
            status.members = given().map(|(it, at)| (it.name.clone(), at.generation)).collect();
        } else {
            status.generation = publisher.progress[0].generation;
        }
        if let Some(revision) = applied {
            tracing::info!(%source, %revision, generation = status.generation, "applied a document");
            status.revision = revision;
        }
        let overriding = given().find_map(|(member, progress)| {
            let generation = member.control.generation();
            match &progress.trying {
                // Its verdict has come, and the next review will say what that means.
                Some(trying) if trying.base != generation => None,
                _ => Some(generation).filter(|it| *it != progress.generation),
            }
        });
        if let Some(generation) = overriding.filter(|_| !status.overridden) {
            tracing::warn!(%source, generation, "overridden until the next document");
        }
        status.overridden = overriding.is_some();
        self.status.send_if_modified(|old| std::mem::replace(old, status.clone()) != status);
    }

    /// Reads the remembered file, and returns its name if it has anything to begin from.
    async fn recall(&mut self) -> Option<String> {
        let (path, saved) = self.file.as_mut()?;
        let (name, path) = (disk::origin(path), path.clone());
        match off_the_runtime(move || Memory::load(&path)).await {
            Ok(memory) => (*saved, self.memory) = (memory.clone(), memory),
            Err(error) => self.report_memory(error),
        }
        self.memory.has_documents().then_some(name)
    }

    async fn remember(&mut self) {
        let Some((path, saved)) = &mut self.file else { return };
        self.memory.set_last_good(self.publisher.each().filter_map(|(member, progress)| {
            Some((member.name.as_str(), &progress.last_good.as_ref()?.document))
        }));
        if *saved == self.memory {
            return;
        }
        let (path, memory) = (path.clone(), self.memory.clone());
        let saving = off_the_runtime(move || match memory.save(&path) {
            Ok(()) => Ok(memory),
            Err(cause) => Err(Error::unwritable(&disk::origin(&path), cause)),
        });
        match saving.await {
            Ok(memory) => {
                *saved = memory;
                let is_over = |error: &mut Error| matches!(error, Error::Unwritable { .. });
                self.status.send_if_modified(|it| it.remember_error.take_if(is_over).is_some());
            }
            Err(error) => self.report_memory(error),
        }
    }

    fn report_memory(&self, error: Error) {
        let error = error.into_public();
        tracing::warn!(source = %self.origin, %error, "cannot use the remembered file");
        self.status.send_modify(|status| status.remember_error = Some(error));
    }

    fn reject(&mut self, revision: Option<Revision>, error: Error) {
        let mut status = self.status.borrow().clone();
        self.note_rejection(&mut status, revision, error);
        self.status.send_replace(status);
    }

    fn note_rejection(&mut self, status: &mut Status, revision: Option<Revision>, error: Error) {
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
        status.last_rejection = Some(Rejection { revision, error, at: SystemTime::now() });
        status.stale = true;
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
