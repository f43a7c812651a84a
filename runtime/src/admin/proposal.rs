//! A change to one member: drafted from its ledger, checked with no lock held, then published.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tonic::Status;

use super::layers::Layers;
use super::ledger::{Entry, Ledger, Trying, Undo, Version, differences};
use super::proto;
use crate::config::Error;
use crate::config::compile::Products;
use crate::config::document::{Document, Edit, FROM_CODE, Node};
use crate::config::member::{Candidate, Member, Publication, Replace, discard};
use crate::config::write::{Written, write};

/// Each temporary change is replayed at every later one, and kept in the history.
const MAX_TEMPORARY: usize = 32;

pub(super) enum Change {
    Apply(Document),
    Set(Vec<Edit>),
    Undo,
    /// Takes back the temporary changes that have run out by this time.
    Expire(Instant),
    /// Takes back every temporary change.
    Revert,
}

/// How a change is to be made.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    /// When it is taken back.
    pub(super) until: Option<Instant>,
    pub(super) is_guarded: bool,
    /// Anyone else could test guesses at a secret, or have a factory send it somewhere.
    pub(super) is_writer: bool,
}

/// What a change was drafted from, which must still hold when it is published.
#[derive(Clone, Copy, PartialEq)]
struct Base {
    serial: u64,
    generation: u64,
    /// A running rollout's candidate.
    rollout: Option<u64>,
}

impl Base {
    fn of(member: &Member, ledger: &Ledger) -> Self {
        let (serial, generation) = (ledger.serial, ledger.generation);
        Self { serial, generation, rollout: member.running_rollout() }
    }
}

/// What a change is to do to the history.
enum Effect {
    Adds(Option<Instant>),
    Undoes(usize),
    Expires,
}

pub(super) struct Draft {
    base: Base,
    running: (Node, Version),
    next: Version,
    /// The document as it was given, with its places and its `rollout`.
    document: Option<Document>,
    effect: Effect,
}

/// A change that has passed every check.
pub(super) struct Proposal {
    base: Base,
    next: Version,
    effect: Effect,
    candidate: Candidate,
    written: Node,
    differences: Vec<proto::Difference>,
}

impl Draft {
    pub(super) fn new(
        member: &Member,
        ledger: &Ledger,
        change: Change,
        Terms { until, is_guarded, is_writer }: Terms,
    ) -> Result<Self, Status> {
        let (mut next, mut document) = (ledger.running.clone(), None);
        let (base, mut written) = (Base::of(member, ledger), ledger.written.clone());
        let effect = match change {
            Change::Apply(mut given) => {
                if !is_writer {
                    written.forget_settings_given_in(&given.root);
                }
                given.root.unmask(&next.layers.flatten());
                keep_what_code_installed(&mut given.root, member, &next);
                let whole = Edit { path: Vec::new(), value: Some(given.root.without("rollout")) };
                next.layers.edit(vec![whole], until);
                guard(&mut given.root, is_guarded);
                document = Some(given);
                Effect::Adds(until)
            }
            Change::Set(edits) if !is_writer && edits.iter().any(Edit::touches_settings) => {
                let reason = "only a caller who may write can try a change to settings";
                return Err(Status::permission_denied(format!("{}: {reason}", member.name)));
            }
            Change::Set(edits) => {
                let (rollout, edits): (Vec<_>, _) =
                    edits.into_iter().partition(|edit| edit.path[0] == "rollout");
                next.layers.edit(edits, until);
                let mut root = next.layers.flatten();
                rollout.iter().for_each(|edit| edit.apply(&mut root));
                guard(&mut root, is_guarded);
                document = Some(Document::of_tree(root));
                Effect::Adds(until)
            }
            Change::Undo if base.rollout.is_some() => {
                return Err(refuse(member, "a rollout is running, which `abort` takes back"));
            }
            Change::Undo => {
                let nothing = || refuse(member, "there is no change to take back");
                let (index, before) = ledger.last_change(Instant::now()).ok_or_else(nothing)?;
                next =
                    Version { layers: before.layers.clone().at(Instant::now()), ..before.clone() };
                Effect::Undoes(index)
            }
            Change::Expire(now) => {
                next.layers = next.layers.at(now);
                Effect::Expires
            }
            Change::Revert => {
                next.layers = Layers::new(next.layers.lasting);
                Effect::Expires
            }
        };
        if next.layers.temporary.len() > MAX_TEMPORARY {
            return Err(refuse(member, "it already has 32 temporary changes"));
        }
        Ok(Self { base, running: (written, ledger.running.clone()), next, document, effect })
    }

    /// It runs the application's factories, so it may block.
    pub(super) fn check(self, member: &Member) -> Result<Proposal, Status> {
        let Self { base, running: (was_written, was), mut next, document, effect } = self;
        let mut previous = Products::clone(&member.state().products);
        let (registry, mut member) = (&member.registry, member.clone());
        next.installed.offer(&mut previous, Arc::make_mut(&mut member.registry));
        let member = &member;
        let document = document.unwrap_or_else(|| Document::of_tree(next.layers.flatten()));
        let mut candidate = member.prepare(document, &previous).map_err(|it| reject(member, it))?;
        let (root, compiled) = (&candidate.document.root, &candidate.compiled);
        let Written { document: written, installed, .. } =
            write(&compiled.policy, root, &compiled.products, &next.installed);

        let lost = was.installed.lost_in(&installed, registry);
        if let (Effect::Adds(Some(_)), Some(lost)) = (&effect, lost) {
            let reason = format!("code installed `{lost}`, so it cannot be put back once removed");
            return Err(refuse(member, &reason));
        }
        if matches!(effect, Effect::Adds(None)) && !next.layers.temporary.is_empty() {
            let lasting = Document::of_tree(next.layers.lasting.clone());
            member.prepare(lasting, &previous).map(discard).map_err(|error| {
                let error = error.into_public();
                refuse(member, &format!("once its temporary changes have run out, {error}"))
            })?;
        }
        discard(previous);
        if next.layers.temporary.is_empty() {
            forget_what_is_not_installed(&mut next.layers.lasting, &written);
        }
        next.installed = installed;
        let differences = differences(&was_written, &written);
        if differences.is_empty() {
            // There is nothing to compare it with.
            candidate.compiled.rollout = None;
        }
        Ok(Proposal { base, next, effect, candidate, written, differences })
    }
}

impl Proposal {
    pub(super) fn is_based_on(&self, member: &Member, ledger: &Ledger) -> bool {
        self.base == Base::of(member, ledger)
    }

    /// Asking for the stable policy during a rollout changes what the candidate's calls get.
    fn needs_a_generation(&self) -> bool {
        let ends_rollout = self.base.rollout.is_some() && matches!(self.effect, Effect::Adds(_));
        ends_rollout || !self.differences.is_empty()
    }

    pub(super) fn describe(&self, member: &Member) -> proto::MemberChange {
        proto::MemberChange {
            name: member.name.clone(),
            generation: self.base.generation,
            published: None,
            differences: self.differences.clone(),
            is_rollout: self.candidate.compiled.rollout.is_some(),
            verdict: String::new(),
            ends_rollout: self.base.rollout,
        }
    }

    /// Whether publishing it would fail because stop has begun.
    pub(super) fn is_too_late(&self, member: &Member) -> bool {
        self.needs_a_generation() && member.control.is_stopped()
    }

    /// Returns the new generation or a rollout's candidate, unless the policy stays as it is.
    pub(super) fn publish(
        self,
        member: &Member,
        ledger: &mut Ledger,
        origin: &str,
    ) -> Result<Option<u64>, Error> {
        let (needs_a_generation, base) = (self.needs_a_generation(), self.base.generation);
        let Self { next, effect, candidate, written, differences, .. } = self;
        let published = if !needs_a_generation {
            discard(candidate);
            None
        } else {
            match member.publish(candidate, Replace::Only(base), origin)? {
                Publication::Generation(generation) => Some(generation),
                Publication::Rollout { trial, .. } => {
                    let until = if let Effect::Adds(until) = effect { until } else { None };
                    let (generation, origin) = (trial.generation, origin.to_owned());
                    let trying = Trying { trial, next, written, origin, until };
                    ledger.record_rollout(trying, differences);
                    return Ok(Some(generation));
                }
            }
        };
        let undo = match effect {
            Effect::Adds(until) => Some(Undo { to: ledger.running.clone(), until }),
            Effect::Undoes(index) => {
                ledger.history[index].undo = None;
                None
            }
            Effect::Expires => None,
        };
        // Making a temporary change last, or last longer, is a change with no generation.
        let is_news = published.is_some() || !ledger.running.layers.temporary.is_empty();
        let (generation, origin) = (published.unwrap_or(base), origin.to_owned());
        let entry = Entry { generation, at: SystemTime::now(), origin, differences, undo };
        ledger.record(next, written, is_news.then_some(entry));
        Ok(published)
    }
}

fn guard(root: &mut Node, is_guarded: bool) {
    if is_guarded && root.entries().is_ok() && root.get("rollout").is_none() {
        *root.reach(&["rollout"]) = Node::default();
    }
}

/// A name that only code has given a meaning needs no `<from code>` in a document.
fn keep_what_code_installed(root: &mut Node, member: &Member, running: &Version) {
    if root.child("settings").entries().is_err() {
        return;
    }
    for name in running.installed.interceptors().filter(|name| !member.is_registered(name)) {
        if root.entries().is_ok() && root.child("settings").get(name).is_none() {
            *root.reach(&["settings", name]) = Node::text(FROM_CODE);
        }
    }
}

/// Frees the name of an interceptor from code that has left every chain.
fn forget_what_is_not_installed(root: &mut Node, written: &Node) {
    let settings = root.child("settings").entries().into_iter().flatten();
    let gone = settings.filter(|(name, settings)| {
        settings.is_marker(FROM_CODE) && written.child("settings").get(name).is_none()
    });
    for name in Vec::from_iter(gone.map(|(name, _)| name.clone())) {
        root.remove(&["settings", &name]);
    }
}

fn refuse(member: &Member, reason: &str) -> Status {
    Status::failed_precondition(format!("{}: {reason}", member.name))
}

pub(super) fn reject(member: &Member, error: Error) -> Status {
    let message = format!("{}: {}", member.name, error.clone().into_public());
    match error {
        Error::Overtaken => Status::aborted(message),
        Error::Stopped | Error::RequiredUndeclared { .. } => Status::failed_precondition(message),
        _ => Status::invalid_argument(message),
    }
}
