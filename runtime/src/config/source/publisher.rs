//! Makes generations of a source's documents, at once or by rollouts.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::memory::Memory;
use crate::config::document::{Document, Node};
use crate::config::member::{Candidate, Member, Publication, Replace, discard};
use crate::config::service_config::ServiceConfig;
use crate::config::{Error, Group, NotApplied, Place, Registry, group};
use crate::engine::rollout::Trial;
use crate::interceptor::Side;
use crate::{AnyPolicy, Control, Rollout, Verdict};

/// The kind of document that a source holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Policy,
    ServiceConfig,
    Group,
}

pub(super) struct Publisher {
    pub(super) members: Arc<[Member]>,
    pub(super) format: Format,
    /// One for each member.
    pub(super) progress: Vec<Progress>,
}

/// What one member has had from the source.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) last_good: Option<Part>,
    /// The generation that runs `last_good`, unless something has overridden it.
    pub(super) generation: u64,
    pub(super) trying: Option<Trying>,
}

/// A member's part of a document, without its `rollout`.
#[derive(Clone)]
pub(super) struct Part {
    policy: Node,
    pub(super) document: Bytes,
}

#[derive(Clone)]
pub(super) struct Trying {
    part: Part,
    rollout: Rollout,
    pub(super) trial: Arc<Trial>,
    /// The stable generation beside it.
    pub(super) base: u64,
}

/// What a new document means for one member.
enum Step {
    Keep,
    KeepTrying,
    Publish(Box<Candidate>),
}

impl Publisher {
    pub(super) fn for_one<P: AnyPolicy>(
        control: &Control<P>,
        registry: &Registry,
        format: Format,
    ) -> Self {
        let members = [Member::new("", control, registry)].into();
        Self { members, format, progress: vec![Progress::default()] }
    }

    pub(super) fn for_group(group: &Group, format: Format) -> Result<Self, Error> {
        if format == Format::ServiceConfig {
            return Err(rejection("a service config is for one channel, and not for a group"));
        }
        let members = group.members()?;
        let progress = vec![Progress::default(); members.len()];
        Ok(Self { members: members.into(), format: Format::Group, progress })
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (&Member, &Progress)> {
        self.members.iter().zip(&self.progress)
    }

    /// Returns the parts of the document that have no effect.
    pub(super) async fn publish(
        &mut self,
        bytes: Bytes,
        origin: &str,
    ) -> Result<Vec<NotApplied>, Error> {
        if self.members.iter().all(|member| member.control.is_stopped()) {
            return Err(Error::Stopped);
        }
        if self.format == Format::ServiceConfig {
            return self.publish_service_config(bytes, origin).await;
        }
        let is_group = self.format == Format::Group;
        let parts = move |members: &[Member]| {
            let document = Document::parse(&bytes)?;
            let parts = if is_group { group::split(&document, members)? } else { vec![document] };
            Ok(parts.into_iter().map(|part| (part, bytes.clone())).collect())
        };
        self.publish_policies(parts, origin).await.map(|()| Vec::new())
    }

    /// Gives each member its remembered part. One that is new since then gets its part of `current`.
    pub(super) async fn restore(
        &mut self,
        memory: &Memory,
        current: Option<&Bytes>,
        origin: &str,
    ) -> Result<Vec<NotApplied>, Error> {
        let document = |member: &Member| {
            let lacking = || rejection(&format!("it has nothing for `{}`", member.name));
            memory.last_good(&member.name).or(current).cloned().ok_or_else(lacking)
        };
        let documents = self.members.iter().map(document).collect::<Result<Vec<_>, _>>()?;
        if self.format != Format::Group {
            return self.publish(documents[0].clone(), origin).await;
        }
        let parts = move |members: &[Member]| {
            let part = |(member, bytes): (_, Bytes)| {
                Ok((group::part_for(&Document::parse(&bytes)?, member)?, bytes))
            };
            members.iter().zip(documents).map(part).collect()
        };
        self.publish_policies(parts, origin).await.map(|()| Vec::new())
    }

    /// Takes in the verdict of one member's rollout, if it has come. Returns it with its document.
    pub(super) fn take_verdict(&mut self, index: usize) -> Option<(Verdict, Bytes)> {
        let progress = &mut self.progress[index];
        let (verdict, generation) = progress.trying.as_ref()?.trial.ended.get()?.clone();
        let Trying { part, base, .. } = progress.trying.take()?;
        let document = part.document.clone();
        match verdict {
            Verdict::Promoted => {
                (progress.last_good, progress.generation) = (Some(part), generation)
            }
            Verdict::RolledBack(_) if progress.generation == base => {
                progress.generation = generation
            }
            _ => {}
        }
        Some((verdict, document))
    }

    async fn publish_service_config(
        &mut self,
        document: Bytes,
        origin: &str,
    ) -> Result<Vec<NotApplied>, Error> {
        let (member, bytes) = (&self.members[0], document.clone());
        if member.side() == Side::Server {
            return Err(rejection("a service config is for clients only"));
        }
        let config = off_the_runtime(move || ServiceConfig::parse(&bytes)).await?;
        let mut not_applied = Vec::new();
        let generation = match member.edit(origin, |policy| not_applied = config.apply(policy))? {
            Ok(generation) => generation,
            Err(crate::Error::Stopped) => return Err(Error::Stopped),
            Err(refusal) => return Err(rejection(&refusal.to_string())),
        };
        let last_good = Some(Part { policy: Node::default(), document });
        self.progress[0] = Progress { last_good, generation, trying: None };
        Ok(not_applied)
    }

    async fn publish_policies(
        &mut self,
        parts: impl FnOnce(&[Member]) -> Result<Vec<(Document, Bytes)>, Error> + Send + 'static,
        origin: &str,
    ) -> Result<(), Error> {
        let (members, progress) = (Arc::clone(&self.members), self.progress.clone());
        let is_group = self.format == Format::Group;
        let steps = off_the_runtime(move || {
            let each = members.iter().zip(&progress).zip(parts(&members)?);
            let steps = each.map(|((member, progress), (document, bytes))| {
                let part = Part { policy: document.root.without("rollout"), document: bytes };
                Ok((progress.step(member, document, &part, is_group)?, part))
            });
            steps.collect::<Result<Vec<_>, _>>()
        });

        let mut steps = steps.await?.into_iter().enumerate();
        let published = steps.try_for_each(|(index, (step, part))| {
            match self.progress[index].take(&self.members[index], step, part, origin) {
                Err(Error::Stopped) if is_group => Ok(()),
                taken => taken,
            }
        });
        discard(steps);
        published
    }
}

impl Progress {
    /// It runs the application's factories, so it may block.
    fn step(
        &self,
        member: &Member,
        document: Document,
        part: &Part,
        is_group: bool,
    ) -> Result<Step, Error> {
        let is_last_good = self.last_good.as_ref().is_some_and(|it| it.policy == part.policy);
        if is_group && (member.control.is_stopped() || (is_last_good && self.trying.is_none())) {
            return Ok(Step::Keep);
        }
        // What an earlier source made may have come from another registry.
        let previous = self.last_good.as_ref().map(|_| Arc::clone(&member.state().products));
        let mut candidate = member.prepare(document, &previous.unwrap_or_default())?;
        let is_stable = is_last_good && self.generation == member.control.generation();
        if self.last_good.is_none() || is_stable {
            // There is nothing to compare it with.
            candidate.compiled.rollout = None;
        }
        let is_tried = self.trying.as_ref().is_some_and(|it| it.part.policy == part.policy);
        if is_tried && candidate.compiled.rollout.as_ref() == self.rollout() {
            discard(candidate);
            return Ok(Step::KeepTrying);
        }
        Ok(Step::Publish(Box::new(candidate)))
    }

    fn rollout(&self) -> Option<&Rollout> {
        self.trying.as_ref().map(|trying| &trying.rollout)
    }

    fn take(&mut self, member: &Member, step: Step, part: Part, origin: &str) -> Result<(), Error> {
        match (step, &mut self.trying, &mut self.last_good) {
            (Step::KeepTrying, Some(trying), _) => trying.part = part,
            (Step::Keep, _, Some(kept)) if kept.policy == part.policy => *kept = part,
            (Step::Keep | Step::KeepTrying, ..) => {}
            (Step::Publish(candidate), ..) => {
                let rollout = candidate.compiled.rollout.clone().unwrap_or_default();
                match member.publish(*candidate, Replace::Any, origin)? {
                    Publication::Generation(generation) => {
                        *self = Self { last_good: Some(part), generation, trying: None };
                    }
                    Publication::Rollout { trial, base } => {
                        self.trying = Some(Trying { part, rollout, trial, base });
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether any part of a document asks for a rollout.
pub(super) async fn has_rollout(bytes: Bytes) -> bool {
    let found = off_the_runtime(move || Ok(group::has_rollout(&Document::parse(&bytes)?)));
    found.await.unwrap_or(false)
}

fn rejection(reason: &str) -> Error {
    Error::invalid(Place::default(), reason, None)
}

pub(super) async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|_| rejection("a destructor panicked"))?
}
