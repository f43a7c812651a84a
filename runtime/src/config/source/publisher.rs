//! Makes a generation of one document.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::task::spawn_blocking;

use super::reading::Contents;
use crate::config::compile::{Compiled, explain_refusal};
use crate::config::document::Document;
use crate::config::service_config::ServiceConfig;
use crate::config::{Error, NotApplied, Place, Registry};
use crate::contain::contain;
use crate::interceptor::{DynInterceptor, Side};
use crate::{AnyPolicy, Control, Policy, Snapshot};

const DESTRUCTOR: &str = "an interceptor's destructor";

/// The kind of document that a source holds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Format {
    Policy,
    ServiceConfig,
}

pub(super) struct Published {
    pub(super) generation: u64,
    pub(super) not_applied: Vec<NotApplied>,
}

pub(super) struct Publisher<P> {
    pub(super) control: Control<P>,
    registry: Arc<Registry>,
    format: Format,
    applied: Arc<Compiled>,
    /// The interceptors of every document so far, by address, since code may restore any of them.
    /// A weak reference keeps the address from being reused, and not the interceptor alive.
    ours: HashMap<usize, Weak<dyn DynInterceptor>>,
}

impl<P: AnyPolicy> Publisher<P> {
    pub(super) fn new(control: &Control<P>, registry: &Registry, format: Format) -> Self {
        let (control, registry) = (control.clone(), Arc::new(registry.clone()));
        Self { control, registry, format, applied: Arc::default(), ours: HashMap::new() }
    }

    pub(super) async fn publish(
        &mut self,
        contents: &Contents,
        origin: &str,
    ) -> Result<Published, Error> {
        if self.control.is_stopped() {
            return Err(Error::Stopped);
        }
        let (bytes, revision) = (Arc::clone(&contents.bytes), contents.revision);
        let Published { generation, not_applied } = match self.format {
            Format::Policy => {
                Published { generation: self.publish_policy(bytes).await?, not_applied: Vec::new() }
            }
            Format::ServiceConfig => self.publish_service_config(bytes).await?,
        };
        tracing::info!(source = %origin, %revision, generation, "applied a document");
        if let Some(first) = not_applied.first() {
            let count = not_applied.len();
            tracing::warn!(source = %origin, count, %first, "parts of it were not applied");
        }
        Ok(Published { generation, not_applied })
    }

    async fn publish_service_config(&self, bytes: Arc<[u8]>) -> Result<Published, Error> {
        let rejection = |reason: &str| Error::invalid(Place::default(), reason, None);
        if P::SIDE == Side::Server {
            return Err(rejection("a service config is for clients only"));
        }
        let config = off_the_runtime(move || ServiceConfig::parse(&bytes)).await?;
        let mut not_applied = Vec::new();
        let published = self.replace(|current| {
            let mut policy = current.clone();
            not_applied = config.apply(&mut policy);
            Ok(policy)
        })?;
        match published {
            Ok(generation) => Ok(Published { generation, not_applied }),
            Err(crate::Error::Stopped) => Err(Error::Stopped),
            Err(refusal) => Err(rejection(&refusal.to_string())),
        }
    }

    async fn publish_policy(&mut self, bytes: Arc<[u8]>) -> Result<u64, Error> {
        let (registry, previous) = (Arc::clone(&self.registry), Arc::clone(&self.applied));
        let (compiled, document) = off_the_runtime(move || {
            let document = Document::parse(&bytes)?;
            Ok((Arc::new(Compiled::new(&document, &registry, P::SIDE, &previous)?), document))
        })
        .await?;

        let published = self
            .replace(|current| self.may_replace(current).map(|()| compiled.policy.clone()))
            .and_then(|settled| settled.map_err(|refusal| explain_refusal(&document, refusal)));
        let unused = match published {
            Ok(_) => {
                self.ours.retain(|_, interceptor| interceptor.strong_count() > 0);
                let added = interceptors(&compiled.policy);
                self.ours.extend(added.map(|it| (address(it), Arc::downgrade(it))));
                std::mem::replace(&mut self.applied, compiled)
            }
            Err(_) => compiled,
        };
        _ = contain(DESTRUCTOR, || drop(unused));
        published
    }

    /// Publishes what `successor` makes of the current policy, and starts again if code has
    /// published meanwhile. The outer error is `successor`'s, and the inner is the control's.
    fn replace(
        &self,
        mut successor: impl FnMut(&Policy) -> Result<Policy, Error>,
    ) -> Result<Result<u64, crate::Error>, Error> {
        loop {
            let Snapshot { generation, policy: replaced } = self.control.current();
            // Held past the update, so that the destructors of what code installed run contained.
            let replaced = replaced.into_stored();
            let published = successor(&replaced)
                .map(|policy| self.control.publish_if(generation, P::from_stored(policy)));
            _ = contain(DESTRUCTOR, || drop(replaced));
            if !matches!(published, Ok(Err(crate::Error::Superseded { .. }))) {
                return published;
            }
        }
    }

    /// A document drops what code installed only if the application has said what is required.
    fn may_replace(&self, current: &Policy) -> Result<(), Error> {
        let installed: Vec<_> = interceptors(current)
            .filter(|interceptor| !self.ours.contains_key(&address(interceptor)))
            .map(|interceptor| interceptor.label().to_owned())
            .collect();
        if installed.is_empty() || self.registry.required.is_some() {
            return Ok(());
        }
        Err(Error::RequiredUndeclared { installed })
    }
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let panicked = |_| Error::invalid(Place::default(), "a destructor panicked", None);
    spawn_blocking(work).await.map_err(panicked)?
}

/// The interceptors of all of a policy's chains.
fn interceptors(policy: &Policy) -> impl Iterator<Item = &Arc<dyn DynInterceptor>> {
    let rules = policy.methods.values().flat_map(|it| [&it.interceptors, &it.attempt_interceptors]);
    let chains = [&policy.interceptors, &policy.attempt_interceptors].into_iter().chain(rules);
    chains.flat_map(|chain| chain.stages())
}

fn address(interceptor: &Arc<dyn DynInterceptor>) -> usize {
    Arc::as_ptr(interceptor).addr()
}
