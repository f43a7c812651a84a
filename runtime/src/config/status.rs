//! What a source reports about itself.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant, SystemTime};

use super::{Error, NotApplied};
use crate::Verdict;

/// A source's state, for a health page. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The last document that was applied.
    pub revision: Revision,
    /// The generation that it became. For a group, this counts the documents that were applied.
    pub generation: u64,
    /// For a group, the generation that each member last had from this source.
    pub members: BTreeMap<String, u64>,
    /// The parts of that document that have no effect, if it is a service config.
    pub not_applied: Vec<NotApplied>,
    /// The rollouts of the last document that was accepted, by member. Outside a group the name is
    /// empty. The document counts as applied once all of them are promoted.
    pub rollouts: BTreeMap<String, RolloutStatus>,
    /// Why the file of `remember_in` last could not be read, applied or written.
    pub remember_error: Option<Error>,
    /// The last document that was refused or rolled back. It stays here after a good one follows.
    pub last_rejection: Option<Rejection>,
    /// Whether that rejection is newer than `revision`, so that a restart could not begin
    /// from what the source holds.
    pub stale: bool,
    /// Why the source cannot be read, for as long as it cannot.
    pub outage: Option<Outage>,
    /// Whether something else has published since, to any member.
    pub overridden: bool,
    /// Whether the source has stopped, for good.
    pub stopped: bool,
}

impl Status {
    pub(super) fn before_any_document() -> Self {
        Self {
            revision: Revision::File(0),
            generation: 0,
            members: BTreeMap::new(),
            not_applied: Vec::new(),
            rollouts: BTreeMap::new(),
            remember_error: None,
            last_rejection: None,
            stale: false,
            outage: None,
            overridden: false,
            stopped: false,
        }
    }

    /// A rollout of the source's that has no verdict yet.
    fn running_rollout(&self) -> Option<&RolloutStatus> {
        self.rollouts.values().find(|rollout| rollout.verdict.is_none())
    }

    /// How long the source has been unreachable, if it is.
    pub fn unreachable_for(&self) -> Option<Duration> {
        self.outage.as_ref().map(|outage| outage.since.elapsed())
    }

    /// Whether calls run under what the source holds now, and its next change will be seen.
    pub fn is_current(&self) -> bool {
        !(self.stale || self.outage.is_some() || self.overridden || self.stopped)
            && self.running_rollout().is_none()
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.members.len() {
            0 => write!(f, "revision {} is generation {}", self.revision, self.generation)?,
            _ => write!(f, "revision {} is applied", self.revision)?,
        }
        if let Some(RolloutStatus { revision, .. }) = self.running_rollout() {
            write!(f, "; revision {revision} is being rolled out")?;
        }
        let is_superseded = |it: &&RolloutStatus| it.verdict == Some(Verdict::Superseded);
        if let Some(RolloutStatus { revision, .. }) = self.rollouts.values().find(is_superseded) {
            write!(f, "; another update ended the rollout of revision {revision}")?;
        }
        if let Some(error) = &self.remember_error {
            write!(f, "; the remembered file failed: {error}")?;
        }
        if !self.not_applied.is_empty() {
            write!(f, "; parts not applied: {}", self.not_applied.len())?;
        }
        if let Some(rejection) = self.last_rejection.as_ref().filter(|_| self.stale) {
            write!(f, "; a later one was rejected: {}", rejection.error.clone().into_public())?;
        }
        if let Some(Outage { since, error }) = &self.outage {
            write!(f, "; unreachable for {} s: {error}", since.elapsed().as_secs())?;
        }
        if self.overridden {
            f.write_str("; overridden")?;
        }
        if self.stopped {
            f.write_str("; stopped")?;
        }
        Ok(())
    }
}

/// One member's rollout of a source's document. [`Control::report`](crate::Control::report) has its
/// progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RolloutStatus {
    /// The document.
    pub revision: Revision,
    /// The candidate's generation.
    pub generation: u64,
    /// `None` while it runs.
    pub verdict: Option<Verdict>,
}

/// Tells one document from another, and is the same in every process that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// The CRC-32 of a file's bytes. It displays in hexadecimal.
    File(u32),
    /// An etcd key's `mod_revision`.
    Etcd(i64),
    /// The CRC-32 of a stream's item. It displays in hexadecimal.
    Stream(u32),
}

impl Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(checksum) | Self::Stream(checksum) => write!(f, "{checksum:08x}"),
            Self::Etcd(revision) => write!(f, "{revision}"),
        }
    }
}

/// A document that was refused, or the lack of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// Its revision. A missing or unread document has none.
    pub revision: Option<Revision>,
    /// Why the document was refused.
    pub error: Error,
    /// When the document was refused.
    pub at: SystemTime,
}

/// A time in which a source cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outage {
    /// When it was first noticed.
    pub since: Instant,
    /// The latest failure.
    pub error: Error,
}
