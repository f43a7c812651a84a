//! One channel, server or layer as documents see it. Every document is published from here.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;

use super::compile::{Compiled, Products, explain_refusal};
use super::document::{Document, Node};
use super::{Error, Registry, Status};
use crate::contain::contain;
use crate::engine::rollout::Trial;
use crate::interceptor::{DynInterceptor, Side};
use crate::{AnyPolicy, Control, Policy, Rollout, Snapshot, Subscription, Verdict};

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
    /// A document that is being rolled out. It takes the place of `document` if it is promoted.
    trying: Option<Trying>,
    /// The interceptors of every document so far, by address, since code may restore any of them.
    /// A weak reference keeps the address from being reused, and not the interceptor alive.
    ours: HashMap<usize, Weak<dyn DynInterceptor>>,
}

#[cfg_attr(not(feature = "admin"), expect(dead_code))]
pub(crate) struct Published {
    pub(crate) generation: u64,
    pub(crate) origin: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// It is all that [`State::document`] says, and no more.
    Document,
    Edit,
    /// It is the policy that was running before it.
    Rollback,
}

struct Trying {
    trial: Arc<Trial>,
    /// The stable generation beside it.
    base: u64,
    document: Node,
    products: Arc<Products>,
    origin: String,
}

/// What became of a candidate.
pub(crate) enum Publication {
    Generation(u64),
    Rollout { trial: Arc<Trial>, base: u64 },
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
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.settle(self.control.generation());
        state
    }

    /// The state, and the policy that it goes with.
    pub(crate) fn snapshot(&self) -> (MutexGuard<'_, State>, Snapshot) {
        let (mut state, snapshot) = (self.state(), self.control.current());
        state.settle(snapshot.generation);
        (state, snapshot)
    }

    /// Takes in the verdict of a rollout that has ended, and frees its loser.
    pub(crate) fn settle(&self) {
        drop(self.state());
    }

    /// The candidate's generation, whoever started it.
    #[cfg(feature = "admin")]
    pub(crate) fn running_rollout(&self) -> Option<u64> {
        self.control.engine.rollout().filter(|it| it.verdict.is_none()).map(|it| it.generation)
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

    /// Publishes the candidate at once, or starts its rollout.
    pub(crate) fn publish(
        &self,
        candidate: Candidate,
        replace: Replace,
        origin: &str,
    ) -> Result<Publication, Error> {
        let Candidate { document, compiled: Compiled { policy, products, rollout } } = candidate;
        let mut products = Arc::new(products);
        let published = self.replace(
            replace,
            rollout.as_ref(),
            |state, running| self.may_replace(state, running, &policy).map(|()| policy.clone()),
            |state, publication| {
                state.ours.retain(|_, interceptor| interceptor.strong_count() > 0);
                state.ours.extend(products.stages().map(|it| (address(it), Arc::downgrade(it))));
                let (document, origin) = (document.root.without("rollout"), origin.to_owned());
                match *publication {
                    Publication::Generation(generation) => {
                        state.document = document;
                        std::mem::swap(&mut state.products, &mut products);
                        let kind = Kind::Document;
                        state.published = Some(Published { generation, origin, kind });
                    }
                    Publication::Rollout { ref trial, base } => {
                        let (trial, products) = (Arc::clone(trial), Arc::clone(&products));
                        let trying = Trying { trial, base, document, products, origin };
                        discard(state.trying.replace(trying));
                    }
                }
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
        let published = self.replace(Replace::Any, None, successor, |state, publication| {
            let (generation, origin) = (publication.generation(), origin.to_owned());
            state.published = Some(Published { generation, origin, kind: Kind::Edit });
        });
        Ok(published?.map(|publication| publication.generation()))
    }

    /// Publishes what `successor` makes of the running policy, and starts again if code has
    /// published meanwhile. The outer error is `successor`'s, and the inner is the control's.
    fn replace(
        &self,
        replace: Replace,
        rollout: Option<&Rollout>,
        mut successor: impl FnMut(&State, &Policy) -> Result<Policy, Error>,
        mut record: impl FnMut(&mut State, &Publication),
    ) -> Result<Result<Publication, crate::Error>, Error> {
        loop {
            let (mut state, Snapshot { generation, policy: replaced }) = self.snapshot();
            let base = if let Replace::Only(base) = replace { base } else { generation };
            let published = successor(&state, &replaced).map(|policy| match rollout {
                None => self.control.publish_if(base, policy).map(Publication::Generation),
                Some(rollout) => {
                    (self.control.engine.roll_out(Some(base), policy, rollout.clone()))
                        .map(|trial| Publication::Rollout { trial, base })
                }
            });
            if let Ok(Ok(publication)) = &published {
                record(&mut state, publication);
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

impl State {
    /// Takes in the verdict of the document that was being tried, if `generation` shows one.
    fn settle(&mut self, generation: u64) {
        let Some(Trying { trial, base, .. }) = &self.trying else { return };
        let (verdict, generation) = loop {
            match trial.ended.get() {
                Some(ended) => break ended.clone(),
                None if generation == *base => return,
                // The thread that published the winner gives the verdict next, and waits for nothing.
                None => std::thread::yield_now(),
            }
        };
        let Some(Trying { document, mut products, origin, .. }) = self.trying.take() else {
            return;
        };
        match verdict {
            Verdict::Promoted => {
                self.document = document;
                std::mem::swap(&mut self.products, &mut products);
                let origin = format!("{origin}, promoted");
                self.published = Some(Published { generation, origin, kind: Kind::Document });
            }
            Verdict::RolledBack(_) => {
                let origin = format!("{origin}, {verdict}");
                self.published = Some(Published { generation, origin, kind: Kind::Rollback });
            }
            Verdict::Superseded => {}
        }
        discard(products);
    }
}

impl Publication {
    /// For a rollout, the candidate's.
    pub(crate) fn generation(&self) -> u64 {
        match self {
            Self::Generation(generation) => *generation,
            Self::Rollout { trial, .. } => trial.generation,
        }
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
