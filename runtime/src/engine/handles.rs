//! Handles that follow a [`Control`] without keeping its policy alive.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::{Control, Engine};
use crate::policy::{AnyPolicy, Policy};
use crate::rt::watch;

/// A [`Control`] for an interceptor that publishes. A strong one would keep that interceptor's own
/// generation alive for ever.
///
/// ```
/// let channel = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let weak = channel.control().downgrade();
/// assert!(weak.upgrade().is_some());
/// drop(channel);
/// assert!(weak.upgrade().is_none());
/// # Ok::<(), retune::Error>(())
/// ```
pub struct WeakControl<P = Policy> {
    engine: Weak<Engine>,
    policy: PhantomData<fn(P) -> P>,
}

/// Tells of new generations, from [`Control::subscribe`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), retune::Error> {
/// let control = retune::Channel::builder("http://127.0.0.1:50051").build()?.control();
/// let mut generations = control.subscribe();
/// control.update(|policy| policy.label = Some("git-3f2a".to_owned()))?;
/// assert_eq!(generations.next().await, Some(2));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Subscription(watch::Receiver<Option<u64>>);

impl<P: AnyPolicy> Control<P> {
    /// A handle that does not keep the policy alive.
    pub fn downgrade(&self) -> WeakControl<P> {
        WeakControl { engine: Arc::downgrade(&self.engine), policy: PhantomData }
    }

    /// Follows the generations that are published from now on.
    pub fn subscribe(&self) -> Subscription {
        Subscription(self.engine.latest.subscribe())
    }
}

impl<P: AnyPolicy> WeakControl<P> {
    /// `None` once the channel, server or layer is gone, with every [`Control`] of it.
    pub fn upgrade(&self) -> Option<Control<P>> {
        self.engine.upgrade().as_ref().map(Control::new)
    }
}

impl Subscription {
    /// Waits for a generation that it has not told of, and returns the latest one's number. It
    /// returns `None` once there can be no more: stop has begun, or every handle is gone.
    pub async fn next(&mut self) -> Option<u64> {
        let is_stopped = self.0.borrow().is_none();
        if !is_stopped {
            self.0.changed().await.ok()?;
        }
        *self.0.borrow_and_update()
    }
}

impl<P> Clone for WeakControl<P> {
    fn clone(&self) -> Self {
        Self { engine: Weak::clone(&self.engine), policy: PhantomData }
    }
}

impl<P> fmt::Debug for WeakControl<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakControl").finish_non_exhaustive()
    }
}
