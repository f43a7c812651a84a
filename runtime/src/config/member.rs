//! One channel, server or layer as documents see it. Every document is published from here.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;

use super::compile::{Compiled, Products, explain_refusal};
use super::document::{Document, Node};
use super::{Error, Registry, Status};
use crate::contain::contain;
use crate::interceptor::{DynInterceptor, Side};
use crate::{AnyPolicy, Control, Policy, Snapshot, Subscription};

#[derive(Clone)]
pub(crate) struct Member {
    /// Empty outside a group.
    pub(crate) name: String,
    pub(crate) control: Control,
    pub(crate) registry: Arc<Registry>,
    state: Arc<Mutex<State>>,
}

/// What the sources and the admin service of one control share.
#[derive(Default)]
pub(crate) struct State {
    /// The last document's tree, settings included.
    pub(crate) document: Node,
    pub(crate) products: Arc<Products>,
    /// The last generation that was not code's own.
    pub(crate) published: Option<Published>,
    /// The name and status of the source that was attached last.
    #[cfg_attr(not(feature = "admin"), allow(dead_code))]
    pub(crate) source: Option<(String, watch::Receiver<Status>)>,
    /// The interceptors of every document so far, by address, since code may restore any of them.
    /// A weak reference keeps the address from being reused, and not the interceptor alive.
    ours: HashMap<usize, Weak<dyn DynInterceptor>>,
}

#[cfg_attr(not(feature = "admin"), expect(dead_code))]
pub(crate) struct Published {
    pub(crate) generation: u64,
    pub(crate) origin: String,
    /// It is all that [`State::document`] says, and no more.
    pub(crate) is_document: bool,
}

/// A document that has passed every check for one member.
pub(crate) struct Candidate {
    pub(crate) document: Document,
    pub(crate) compiled: Compiled,
}

/// Which generation a candidate may replace.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Replace {
    Any,
    #[cfg_attr(not(feature = "admin"), expect(dead_code))]
    Only(u64),
}

impl Member {
    pub(crate) fn new<P: AnyPolicy>(name: &str, control: &Control<P>, registry: &Registry) -> Self {
        Self {
            name: name.to_owned(),
            control: Control::new(&control.engine),
            registry: Arc::new(registry.clone()),
            state: control.engine.document_state(),
        }
    }

    pub(crate) fn side(&self) -> Side {
        self.control.engine.shared.side
    }

    #[cfg(feature = "admin")]
    pub(crate) fn is_registered(&self, interceptor: &str) -> bool {
        self.registry.interceptors.0.contains_key(interceptor)
    }

    /// The numbers of new generations, until stop.
    pub(crate) fn generations(&self) -> BoxStream<'static, u64> {
        let next = |mut it: Subscription| async move { Some((it.next().await?, it)) };
        stream::unfold(self.control.subscribe(), next).boxed()
    }

    /// No document is published while this is held.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes every check, and changes nothing. It runs the application's factories for all that it
    /// cannot take from `previous`, so it may block.
    pub(crate) fn prepare(
        &self,
        document: Document,
        previous: &Products,
    ) -> Result<Candidate, Error> {
        let compiled = Compiled::new(&document, &self.registry, self.side(), previous)?;
        let running = self.control.current().policy;
        let checked = match self.control.engine.shared.validate(compiled.policy.clone()) {
            Ok(_) => self.may_replace(&self.state(), &running, &compiled.policy),
            Err(refusal) => Err(explain_refusal(&document, refusal)),
        };
        discard(running);
        match checked {
            Ok(()) => Ok(Candidate { document, compiled }),
            Err(error) => {
                discard(compiled);
                Err(error)
            }
        }
    }

    /// Returns the new generation.
    pub(crate) fn publish(
        &self,
        candidate: Candidate,
        replace: Replace,
        origin: &str,
    ) -> Result<u64, Error> {
        let Candidate { document, compiled: Compiled { policy, products } } = candidate;
        let mut products = Arc::new(products);
        let published = self.replace(
            replace,
            |state, running| self.may_replace(state, running, &policy).map(|()| policy.clone()),
            |state, generation| {
                state.ours.retain(|_, interceptor| interceptor.strong_count() > 0);
                state.ours.extend(products.stages().map(|it| (address(it), Arc::downgrade(it))));
                state.document = document.root.clone();
                std::mem::swap(&mut state.products, &mut products);
                let origin = origin.to_owned();
                state.published = Some(Published { generation, origin, is_document: true });
            },
        );
        discard((policy, products));
        published?.map_err(|refusal| explain_refusal(&document, refusal))
    }

    /// Publishes an edit of the running policy that leaves its interceptors alone.
    pub(crate) fn edit(
        &self,
        origin: &str,
        mut edit: impl FnMut(&mut Policy),
    ) -> Result<Result<u64, crate::Error>, Error> {
        let successor = |_: &State, running: &Policy| {
            let mut policy = running.clone();
            edit(&mut policy);
            Ok(policy)
        };
        self.replace(Replace::Any, successor, |state, generation| {
            let origin = origin.to_owned();
            state.published = Some(Published { generation, origin, is_document: false });
        })
    }

    /// Publishes what `successor` makes of the running policy, and starts again if code has
    /// published meanwhile. The outer error is `successor`'s, and the inner is the control's.
    fn replace(
        &self,
        replace: Replace,
        mut successor: impl FnMut(&State, &Policy) -> Result<Policy, Error>,
        mut record: impl FnMut(&mut State, u64),
    ) -> Result<Result<u64, crate::Error>, Error> {
        loop {
            let mut state = self.state();
            let Snapshot { generation, policy: replaced } = self.control.current();
            let base = if let Replace::Only(base) = replace { base } else { generation };
            let published =
                successor(&state, &replaced).map(|policy| self.control.publish_if(base, policy));
            if let Ok(Ok(generation)) = published {
                record(&mut state, generation);
            }
            drop(state);
            // It was held past the update, so that its destructors run contained and unlocked.
            discard(replaced);
            let is_late = matches!(published, Ok(Err(crate::Error::Superseded { .. })));
            if !(is_late && replace == Replace::Any) {
                return published;
            }
        }
    }

    /// A document drops what code installed only if the application has said what is required.
    fn may_replace(&self, state: &State, running: &Policy, next: &Policy) -> Result<(), Error> {
        let installed: Vec<_> = interceptors(running)
            .filter(|it| !state.ours.contains_key(&address(it)))
            .filter(|it| !interceptors(next).any(|kept| Arc::ptr_eq(it, kept)))
            .map(|it| it.label().to_owned())
            .collect();
        if installed.is_empty() || self.registry.required.is_some() {
            return Ok(());
        }
        Err(Error::RequiredUndeclared { installed })
    }
}

/// Drops something that may hold the application's interceptors.
pub(crate) fn discard<T>(value: T) {
    _ = contain("an interceptor's destructor", || drop(value));
}

/// The interceptors of all of a policy's chains.
pub(crate) fn interceptors(policy: &Policy) -> impl Iterator<Item = &Arc<dyn DynInterceptor>> {
    let rules = policy.methods.values().flat_map(|it| [&it.interceptors, &it.attempt_interceptors]);
    let chains = [&policy.interceptors, &policy.attempt_interceptors].into_iter().chain(rules);
    chains.flat_map(|chain| chain.stages())
}

fn address(interceptor: &Arc<dyn DynInterceptor>) -> usize {
    Arc::as_ptr(interceptor).addr()
}
