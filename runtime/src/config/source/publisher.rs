//! Makes generations of a source's documents.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::reading::Contents;
use crate::config::document::{Document, Node};
use crate::config::member::{Member, Replace, discard};
use crate::config::service_config::ServiceConfig;
use crate::config::{Error, Group, NotApplied, Place, Registry, group};
use crate::interceptor::Side;
use crate::{AnyPolicy, Control};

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
    /// Each member's part of the last document, and the generation that it became.
    applied: Vec<Option<(Node, u64)>>,
}

impl Publisher {
    pub(super) fn for_one<P: AnyPolicy>(
        control: &Control<P>,
        registry: &Registry,
        format: Format,
    ) -> Self {
        Self { members: [Member::new("", control, registry)].into(), format, applied: vec![None] }
    }

    pub(super) fn for_group(group: &Group, format: Format) -> Result<Self, Error> {
        if format == Format::ServiceConfig {
            return Err(rejection("a service config is for one channel, and not for a group"));
        }
        let members = group.members()?;
        let applied = vec![None; members.len()];
        Ok(Self { members: members.into(), format: Format::Group, applied })
    }

    /// The generation that each member last had from this source.
    pub(super) fn generations(&self) -> impl Iterator<Item = (&Member, u64)> {
        let applied = self.members.iter().zip(&self.applied);
        applied.filter_map(|(member, applied)| Some((member, applied.as_ref()?.1)))
    }

    /// Returns the parts of the document that have no effect.
    pub(super) async fn publish(
        &mut self,
        contents: &Contents,
        origin: &str,
    ) -> Result<Vec<NotApplied>, Error> {
        if self.members.iter().all(|member| member.control.is_stopped()) {
            return Err(Error::Stopped);
        }
        let bytes = Arc::clone(&contents.bytes);
        match self.format {
            Format::ServiceConfig => self.publish_service_config(bytes, origin).await,
            _ => self.publish_policies(bytes, origin).await.map(|()| Vec::new()),
        }
    }

    async fn publish_service_config(
        &mut self,
        bytes: Arc<[u8]>,
        origin: &str,
    ) -> Result<Vec<NotApplied>, Error> {
        let member = &self.members[0];
        if member.side() == Side::Server {
            return Err(rejection("a service config is for clients only"));
        }
        let config = off_the_runtime(move || ServiceConfig::parse(&bytes)).await?;
        let mut not_applied = Vec::new();
        match member.edit(origin, |policy| not_applied = config.apply(policy))? {
            Ok(generation) => self.applied[0] = Some((Node::default(), generation)),
            Err(crate::Error::Stopped) => return Err(Error::Stopped),
            Err(refusal) => return Err(rejection(&refusal.to_string())),
        }
        Ok(not_applied)
    }

    async fn publish_policies(&mut self, bytes: Arc<[u8]>, origin: &str) -> Result<(), Error> {
        let (members, applied) = (Arc::clone(&self.members), self.applied.clone());
        let is_group = self.format == Format::Group;
        let candidates = off_the_runtime(move || {
            let document = Document::parse(&bytes)?;
            let parts = if is_group { group::split(&document, &members)? } else { vec![document] };
            let mut candidates = Vec::new();
            for (index, (member, part)) in members.iter().zip(parts).enumerate() {
                let previous = match &applied[index] {
                    _ if is_group && member.control.is_stopped() => continue,
                    Some((last, _)) if is_group && *last == part.root => continue,
                    Some(_) => Arc::clone(&member.state().products),
                    // What an earlier source made may have come from another registry.
                    None => Arc::default(),
                };
                candidates.push((index, member.prepare(part, &previous)?));
            }
            Ok(candidates)
        });

        let mut candidates = candidates.await?.into_iter();
        let published = candidates.try_for_each(|(index, candidate)| {
            let part = candidate.document.root.clone();
            match self.members[index].publish(candidate, Replace::Any, origin) {
                Ok(generation) => self.applied[index] = Some((part, generation)),
                Err(Error::Stopped) if is_group => {}
                Err(error) => return Err(error),
            }
            Ok(())
        });
        discard(candidates);
        published
    }
}

fn rejection(reason: &str) -> Error {
    Error::invalid(Place::default(), reason, None)
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|_| rejection("a destructor panicked"))?
}
