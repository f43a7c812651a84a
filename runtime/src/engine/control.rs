//! The handle through which a running client's or server's policy is read and changed.

use std::fmt;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Report};
use crate::error::Error;
use crate::interceptor::{Chain, Side};
use crate::policy::{AnyPolicy, Limits, Policy, Retry, ServerPolicy};

/// Publishes generations. Every update returns the new generation's number.
///
/// A call that starts after an update returns uses that update or a later one. Calls already
/// running are untouched, and an update never waits for them. A rejected update changes nothing.
///
/// ```
/// # use std::time::Duration;
/// let channel = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let control = channel.control();
/// assert_eq!(control.set_timeout(Some(Duration::from_secs(2)))?, 2);
/// assert!(control.set_timeout(Some(Duration::ZERO)).is_err());
/// assert_eq!(control.current().policy.timeout, Some(Duration::from_secs(2)));
/// # Ok::<(), retune::Error>(())
/// ```
pub struct Control<P = Policy> {
    pub(crate) engine: Arc<Engine>,
    policy: PhantomData<fn(P) -> P>,
}

/// A server's [`Control`], which has no retry.
///
/// ```compile_fail,E0599
/// fn enable(control: retune::ServerControl) {
///     control.set_retry(retune::Retry::Disabled);
/// }
/// ```
pub type ServerControl = Control<ServerPolicy>;

/// A policy and its generation's number, read together.
#[derive(Clone, Debug)]
pub struct Snapshot<P = Policy> {
    /// The number. The builder's policy is generation 1.
    pub generation: u64,
    /// A copy of the policy.
    pub policy: P,
}

impl<P: AnyPolicy> Control<P> {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), policy: PhantomData }
    }

    /// Replaces the interceptors, and leaves the rest.
    pub fn set_interceptors(&self, interceptors: Chain) -> Result<u64, Error> {
        self.edit(|policy| policy.interceptors = interceptors.clone())
    }

    /// Replaces the default timeout, and leaves the rest.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<u64, Error> {
        self.edit(|policy| policy.timeout = timeout)
    }

    /// Edits a copy of the current policy and publishes it as one generation. If another update
    /// lands meanwhile, `edit` runs again on that one, so neither is lost. No lock is held while
    /// it runs.
    pub fn update(&self, mut edit: impl FnMut(&mut P)) -> Result<u64, Error> {
        self.edit(|stored| {
            let mut policy = P::from_stored(std::mem::take(stored));
            edit(&mut policy);
            *stored = policy.into_stored();
        })
    }

    /// [`update`](Self::update) with an edit that may fail, or give up by returning `Break`.
    /// Neither publishes anything.
    ///
    /// ```
    /// # use std::{ops::ControlFlow, time::Duration};
    /// # let control = retune::Channel::builder("http://127.0.0.1:50051").build()?.control();
    /// let doubled = control.try_update(|policy| {
    ///     let Some(timeout) = &mut policy.timeout else { return Ok(ControlFlow::Break(())) };
    ///     *timeout *= 2;
    ///     Ok::<_, retune::Error>(ControlFlow::Continue(()))
    /// })?;
    /// assert_eq!(doubled, None);
    /// # Ok::<(), retune::Error>(())
    /// ```
    pub fn try_update<E: From<Error>>(
        &self,
        mut edit: impl FnMut(&mut P) -> Result<ControlFlow<()>, E>,
    ) -> Result<Option<u64>, E> {
        loop {
            let Snapshot { generation, mut policy } = self.current();
            if edit(&mut policy)?.is_break() {
                return Ok(None);
            }
            match self.publish_if(generation, policy) {
                Err(Error::Superseded { .. }) => {}
                published => return Ok(Some(published?)),
            }
        }
    }

    /// Publishes `policy` only if `generation` is still current, and otherwise fails with
    /// [`Error::Superseded`].
    pub fn publish_if(&self, generation: u64, policy: P) -> Result<u64, Error> {
        self.publish(generation, policy.into_stored())
    }

    /// Publishes an earlier policy again, with the same interceptors, as a new generation.
    pub fn restore(&self, snapshot: &Snapshot<P>) -> Result<u64, Error> {
        self.update(|policy| policy.clone_from(&snapshot.policy))
    }

    /// What is running now, in a form that can be serialized.
    pub fn report(&self) -> Report {
        self.engine.report()
    }

    /// The current policy and its number.
    pub fn current(&self) -> Snapshot<P> {
        let (generation, stored) = self.engine.current();
        Snapshot { generation, policy: P::from_stored(stored) }
    }

    /// The current generation's number.
    pub fn generation(&self) -> u64 {
        self.engine.generation()
    }

    /// Calls that have started and not ended, including those whose interceptors still unwind.
    pub fn in_flight(&self) -> usize {
        self.engine.in_flight()
    }

    /// The numbers of replaced generations that calls still hold, oldest first. An empty policy
    /// has nothing to hold, so it is never listed.
    pub fn retired(&self) -> Vec<u64> {
        self.engine.retired()
    }

    /// Whether stop has begun, so that every update fails.
    pub fn is_stopped(&self) -> bool {
        self.engine.cell.is_closed()
    }

    fn edit(&self, mut edit: impl FnMut(&mut Policy)) -> Result<u64, Error> {
        loop {
            let (base, mut candidate) = self.engine.current();
            edit(&mut candidate);
            match self.publish(base, candidate) {
                Err(Error::Superseded { .. }) => {}
                published => return published,
            }
        }
    }

    fn publish(&self, base: u64, policy: Policy) -> Result<u64, Error> {
        // Documents reach either side through a `Control<Policy>`, so `P` does not tell the side.
        let is_server = self.engine.shared.side == Side::Server;
        let side = self.engine.shared.side.name();
        let published = self.engine.publish(base, policy.clone());
        match &published {
            Ok(generation) if is_server => {
                let policy = typed::<ServerPolicy>(policy);
                tracing::info!(side, generation, ?policy, "published a policy");
            }
            Ok(generation) => tracing::info!(side, generation, ?policy, "published a policy"),
            Err(Error::Superseded { .. }) => {}
            Err(error) => tracing::warn!(side, generation = base, %error, "rejected a policy"),
        }
        published
    }
}

fn typed<P: AnyPolicy>(stored: Policy) -> P {
    P::from_stored(stored)
}

impl Control<ServerPolicy> {
    /// Replaces the top-level limits, and leaves the rest.
    pub fn set_limits(&self, limits: Limits) -> Result<u64, Error> {
        self.edit(|policy| policy.limits = limits)
    }
}

impl Control<Policy> {
    /// Replaces the retry policy, and leaves the rest.
    pub fn set_retry(&self, retry: Retry) -> Result<u64, Error> {
        self.edit(|policy| policy.retry = retry.clone())
    }

    /// The bytes held so that requests can be sent again.
    pub fn replay_bytes(&self) -> usize {
        self.engine.shared.carrier.replay.held()
    }
}

impl<P> Clone for Control<P> {
    fn clone(&self) -> Self {
        Self { engine: Arc::clone(&self.engine), policy: PhantomData }
    }
}

impl<P: AnyPolicy> fmt::Debug for Control<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.current()).finish()
    }
}
