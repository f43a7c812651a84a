//! The handle through which a running client's or server's policy is read and changed.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::{AnyPolicy, Policy, ServerPolicy};
use crate::{Chain, Error, Retry};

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
        self.engine.is_stopped()
    }

    fn edit(&self, mut edit: impl FnMut(&mut Policy)) -> Result<u64, Error> {
        let side = P::SIDE.name();
        loop {
            let (base, mut candidate) = self.engine.current();
            edit(&mut candidate);
            match self.engine.publish(base, candidate.clone()) {
                Ok(None) => {}
                Ok(Some(generation)) => {
                    tracing::info!(side, generation, policy = ?candidate, "published a policy");
                    return Ok(generation);
                }
                Err(error) => {
                    tracing::warn!(side, generation = base, %error, "rejected a policy");
                    return Err(error);
                }
            }
        }
    }
}

impl Control<Policy> {
    /// Replaces the retry policy, and leaves the rest.
    pub fn set_retry(&self, retry: Retry) -> Result<u64, Error> {
        self.edit(|policy| policy.retry = retry.clone())
    }

    /// The bytes held so that requests can be sent again. It never exceeds 64 MiB.
    pub fn replay_bytes(&self) -> usize {
        self.engine.shared.replay.held()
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
