//! What one member runs and has run, as documents. Nothing here keeps an interceptor alive.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::layers::Layers;
use super::proto;
use crate::config::document::{Edit, Node, dotted_key};
use crate::config::member::{Kind, Member, discard};
use crate::config::write::{Installed, Written, write};
use crate::engine::rollout::Trial;
use crate::{Snapshot, Verdict};

const HISTORY: usize = 32;

/// All that it takes to run a policy again.
#[derive(Clone, Default)]
pub(super) struct Version {
    pub(super) layers: Layers,
    pub(super) installed: Installed,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The generation that `running` describes.
    pub(super) generation: u64,
    /// Counts the changes to this ledger, some of which need no generation.
    pub(super) serial: u64,
    pub(super) running: Version,
    /// The running policy as it is written back, for comparing.
    pub(super) written: Node,
    /// Oldest first.
    pub(super) history: VecDeque<Entry>,
    trying: Option<Trying>,
}

/// A change of the service's own that is being rolled out.
pub(super) struct Trying {
    pub(super) trial: Arc<Trial>,
    /// What runs if it is promoted.
    pub(super) next: Version,
    pub(super) written: Node,
    pub(super) origin: String,
    pub(super) until: Option<Instant>,
}

pub(super) struct Entry {
    pub(super) generation: u64,
    pub(super) at: SystemTime,
    pub(super) origin: String,
    pub(super) differences: Vec<proto::Difference>,
    pub(super) undo: Option<Undo>,
}

/// How to take a change back, for as long as that has not been done.
pub(super) struct Undo {
    pub(super) to: Version,
    /// When it is taken back in any case.
    pub(super) until: Option<Instant>,
}

impl Ledger {
    /// Takes in what code or a source has published since the last look.
    pub(super) fn catch_up(&mut self, member: &Member) {
        if member.control.generation() == self.generation {
            return;
        }
        let (mut state, Snapshot { generation, policy }) = member.snapshot();
        self.take_verdict();
        if generation == self.generation {
            drop(state);
            return discard(policy);
        }
        let Written { document: written, installed, in_use } =
            write(&policy, &state.document, &state.products, &self.running.installed);
        let unused = std::mem::replace(&mut state.products, Arc::new(in_use));
        let published = state.published.as_ref().filter(|it| it.generation > self.generation);
        let had_document = published.is_some_and(|published| published.kind == Kind::Document);
        let published = published.filter(|published| published.generation == generation);
        let kind = published.map(|published| published.kind);
        let is_as_before = kind == Some(Kind::Rollback) && written == self.written;
        let layers = if is_as_before {
            self.running.layers.clone()
        } else if kind == Some(Kind::Document) {
            Layers::new(state.document.clone())
        } else if had_document || self.running.layers.temporary.is_empty() {
            Layers::new(written.clone())
        } else {
            self.layers_after(&written)
        };
        let origin = published.map_or("code", |published| &published.origin).to_owned();
        drop(state);
        discard((policy, unused));

        let is_first = self.generation == 0;
        let undo =
            (!is_first && !is_as_before).then(|| Undo { to: self.running.clone(), until: None });
        let differences = if is_first { Vec::new() } else { differences(&self.written, &written) };
        let entry = Entry { generation, at: SystemTime::now(), origin, differences, undo };
        self.record(Version { layers, installed }, written, Some(entry));
    }

    /// A promotion has an entry of its own, so that what follows it is not taken for a part of it.
    fn take_verdict(&mut self) {
        let ended = self.trying.take_if(|it| it.trial.ended.get().is_some());
        let Some(Trying { trial, next, written, origin, until }) = ended else { return };
        let Some(&(Verdict::Promoted, generation)) = trial.ended.get() else { return };
        let entry = Entry {
            generation,
            at: SystemTime::now(),
            origin: format!("{origin}, promoted"),
            differences: differences(&self.written, &written),
            undo: Some(Undo { to: self.running.clone(), until }),
        };
        self.record(next, written, Some(entry));
    }

    /// The rollout of a temporary change, and when that runs out.
    pub(super) fn temporary_rollout(&self) -> Option<(Arc<Trial>, Instant)> {
        let trying = self.trying.as_ref().filter(|it| it.trial.ended.get().is_none())?;
        Some((Arc::clone(&trying.trial), trying.until?))
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        let of_a_rollout = self.temporary_rollout().map(|(_, until)| until);
        self.running.layers.next_expiry().into_iter().chain(of_a_rollout).min()
    }

    /// What code changes is lasting, and leaves the temporary changes to other keys in place.
    fn layers_after(&self, written: &Node) -> Layers {
        let changed = self.written.differences(written).into_iter();
        let mut edits: Vec<_> =
            changed.map(|it| Edit { path: it.path, value: it.after.cloned() }).collect();
        // Removals come first, since a word may have given way to a table, or the reverse.
        edits.sort_by_key(|edit| edit.value.is_some());
        let mut layers = self.running.layers.clone();
        layers.edit(edits, None);
        layers
    }

    pub(super) fn record(&mut self, running: Version, written: Node, entry: Option<Entry>) {
        (self.running, self.written) = (running, written);
        self.serial += 1;
        let Some(entry) = entry else { return };
        self.generation = entry.generation;
        self.add(entry);
    }

    /// What runs stays as it is until the verdict.
    pub(super) fn record_rollout(&mut self, trying: Trying, differences: Vec<proto::Difference>) {
        let generation = trying.trial.generation;
        let origin = format!("{}, as a candidate", trying.origin);
        self.add(Entry { generation, at: SystemTime::now(), origin, differences, undo: None });
        self.trying = Some(trying);
        self.serial += 1;
    }

    /// Where the running generation came from.
    pub(super) fn origin(&self) -> &str {
        let entry = self.history.iter().rfind(|entry| entry.generation == self.generation);
        entry.map_or("", |entry| &entry.origin)
    }

    fn add(&mut self, entry: Entry) {
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(entry);
    }

    /// Gives up on taking the temporary changes back, and says why in the history.
    pub(super) fn keep_temporary_changes(&mut self, reason: &str) {
        let layers = Layers::new(self.running.layers.flatten());
        let entry = Entry {
            generation: self.generation,
            at: SystemTime::now(),
            origin: format!("a temporary change that could not be taken back: {reason}"),
            differences: Vec::new(),
            undo: None,
        };
        self.record(Version { layers, ..self.running.clone() }, self.written.clone(), Some(entry));
    }

    /// The last change that is still in force, as its place in the history and what it replaced.
    pub(super) fn last_change(&self, now: Instant) -> Option<(usize, &Version)> {
        self.history.iter().enumerate().rev().find_map(|(index, entry)| {
            let undo = entry.undo.as_ref()?;
            undo.until.is_none_or(|until| until > now).then_some((index, &undo.to))
        })
    }
}

/// How two documents differ, with no setting's value.
pub(super) fn differences(before: &Node, after: &Node) -> Vec<proto::Difference> {
    let shown = before.differences(after).into_iter().map(|difference| {
        let show = |node: &Node| node.shown_at(&difference.path).to_inline_toml();
        proto::Difference {
            key: dotted_key(&difference.path),
            before: difference.before.map(show),
            after: difference.after.map(show),
        }
    });
    shown.collect()
}
