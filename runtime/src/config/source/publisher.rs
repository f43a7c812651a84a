//! Makes a generation of one document.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::task::spawn_blocking;

use super::follower::Contents;
use crate::config::compile::{Compiled, explain_refusal};
use crate::config::document::Document;
use crate::config::{Error, Place, Registry};
use crate::contain::contain;
use crate::interceptor::stage::Erased;
use crate::{AnyPolicy, Control, Policy, Snapshot};

const DESTRUCTOR: &str = "an interceptor's destructor";

pub(super) struct Publisher<P> {
    pub(super) control: Control<P>,
    registry: Arc<Registry>,
    applied: Arc<Compiled>,
    /// The interceptors of every document so far, by address, since code may restore any of them.
    /// A weak reference keeps the address from being reused, and not the interceptor alive.
    ours: HashMap<usize, Weak<dyn Erased>>,
}

impl<P: AnyPolicy> Publisher<P> {
    pub(super) fn new(control: &Control<P>, registry: &Registry) -> Self {
        let (control, registry) = (control.clone(), Arc::new(registry.clone()));
        Self { control, registry, applied: Arc::default(), ours: HashMap::new() }
    }

    pub(super) async fn publish(
        &mut self,
        contents: &Contents,
        origin: &str,
    ) -> Result<u64, Error> {
        if self.control.is_stopped() {
            return Err(Error::Stopped);
        }
        let (bytes, revision) = (Arc::clone(&contents.bytes), contents.revision);
        let generation = self.publish_document(bytes).await?;
        tracing::info!(source = %origin, %revision, generation, "applied a document");
        Ok(generation)
    }

    async fn publish_document(&mut self, bytes: Arc<[u8]>) -> Result<u64, Error> {
        let (registry, previous) = (Arc::clone(&self.registry), Arc::clone(&self.applied));
        let (compiled, document) = off_the_runtime(move || {
            let document = Document::parse(&bytes)?;
            Ok((Arc::new(Compiled::new(&document, &registry, P::SIDE, &previous)?), document))
        })
        .await?;

        let published = self.replace_policy(&compiled.policy, &document);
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

    /// Code may install a chain at any moment, so only a generation that was checked is replaced.
    fn replace_policy(&self, policy: &Policy, document: &Document) -> Result<u64, Error> {
        loop {
            let Snapshot { generation, policy: replaced } = self.control.current();
            // Held past the update, so that the destructors of what code installed run contained.
            let replaced = replaced.into_stored();
            let published = (self.may_replace(&replaced))
                .map(|()| self.control.publish_if(generation, P::from_stored(policy.clone())));
            _ = contain(DESTRUCTOR, || drop(replaced));
            match published? {
                Err(crate::Error::Superseded { .. }) => {}
                settled => return settled.map_err(|refusal| explain_refusal(document, refusal)),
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

/// Those of every chain.
fn interceptors(policy: &Policy) -> impl Iterator<Item = &Arc<dyn Erased>> {
    let rules = policy.methods.values().flat_map(|it| [&it.interceptors, &it.attempt_interceptors]);
    let chains = [&policy.interceptors, &policy.attempt_interceptors].into_iter().chain(rules);
    chains.flat_map(|chain| chain.stages())
}

fn address(interceptor: &Arc<dyn Erased>) -> usize {
    Arc::as_ptr(interceptor).addr()
}
