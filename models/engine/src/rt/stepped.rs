//! The real primitives of tokio, futures and `std`, with a scheduling point before each use. None
//! of them wakes a task while it holds a lock, so shuttle never switches under one.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::sync::{self, AcquireError, TryAcquireError};

/// Lets shuttle switch tasks.
pub(crate) fn step() {
    // Once a model has failed, shuttle drops its tasks wherever they are.
    if !std::thread::panicking() {
        shuttle::thread::sleep(Duration::ZERO);
    }
}

pin_project! {
    /// Takes a [`step`] before each method call and each poll.
    #[derive(Clone, Debug, Default)]
    pub(crate) struct Stepped<T> {
        #[pin]
        real: T,
    }
}

pub(super) fn stepped<T>(real: T) -> Stepped<T> {
    Stepped { real }
}

impl<T> Deref for Stepped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        step();
        &self.real
    }
}

impl<T> DerefMut for Stepped<T> {
    fn deref_mut(&mut self) -> &mut T {
        step();
        &mut self.real
    }
}

impl<F: Future> Future for Stepped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        step();
        self.project().real.poll(cx)
    }
}

/// Takes a [`step`] when it is dropped. It comes before a field whose drop other tasks can see.
pub(super) struct StepOnDrop;

impl Drop for StepOnDrop {
    fn drop(&mut self) {
        step();
    }
}

pub(crate) type AtomicWaker = Stepped<futures_util::task::AtomicWaker>;
pub(crate) type Notify = Stepped<sync::Notify>;
pub(crate) type OnceLock<T> = Stepped<std::sync::OnceLock<T>>;
pub(crate) type SetOnce<T> = Stepped<sync::SetOnce<T>>;

impl AtomicWaker {
    pub(crate) fn new() -> Self {
        Self::default()
    }
}

impl Notify {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notified(&self) -> Stepped<sync::futures::Notified<'_>> {
        stepped(self.deref().notified())
    }
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self::default()
    }
}

impl<T> SetOnce<T> {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn wait(&self) -> Stepped<impl Future<Output = &T>> {
        stepped(self.real.wait())
    }
}

pub(crate) struct Semaphore(Stepped<Arc<sync::Semaphore>>);

pub(crate) struct OwnedSemaphorePermit(StepOnDrop, sync::OwnedSemaphorePermit);

impl Semaphore {
    pub(crate) const MAX_PERMITS: usize = sync::Semaphore::MAX_PERMITS;

    pub(crate) fn new(permits: usize) -> Self {
        Self(stepped(Arc::new(sync::Semaphore::new(permits))))
    }

    pub(crate) fn try_acquire_owned(
        self: Arc<Self>,
    ) -> Result<OwnedSemaphorePermit, TryAcquireError> {
        let permit = Arc::clone(&self.0).try_acquire_owned()?;
        Ok(OwnedSemaphorePermit(StepOnDrop, permit))
    }

    pub(crate) async fn acquire_owned(
        self: Arc<Self>,
    ) -> Result<OwnedSemaphorePermit, AcquireError> {
        let acquiring = stepped(Arc::clone(&self.0.real).acquire_owned());
        let mut acquiring = std::pin::pin!(acquiring);
        // A wait that is dropped passes on a permit that it was given.
        let _given_up = StepOnDrop;
        acquiring.as_mut().await.map(|permit| OwnedSemaphorePermit(StepOnDrop, permit))
    }
}

pub(crate) mod oneshot {
    use tokio::sync::oneshot::{self, error};

    use super::*;

    pub(crate) struct Sender<T>(StepOnDrop, oneshot::Sender<T>);

    pub(crate) struct Receiver<T>(StepOnDrop, Stepped<oneshot::Receiver<T>>);

    pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Sender(StepOnDrop, sender), Receiver(StepOnDrop, stepped(receiver)))
    }

    impl<T> Sender<T> {
        pub(crate) fn send(self, value: T) -> Result<(), T> {
            drop(self.0);
            self.1.send(value)
        }
    }

    impl<T> Receiver<T> {
        pub(crate) fn try_recv(&mut self) -> Result<T, error::TryRecvError> {
            self.1.try_recv()
        }
    }

    impl<T> Future for Receiver<T> {
        type Output = Result<T, error::RecvError>;

        fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            Pin::new(&mut self.1).poll(cx)
        }
    }
}

pub(crate) mod watch {
    use tokio::sync::watch::{self, error};

    use super::*;

    pub(crate) type Sender<T> = Stepped<watch::Sender<T>>;
    pub(crate) type Receiver<T> = Stepped<watch::Receiver<T>>;

    impl<T> Sender<T> {
        pub(crate) fn new(value: T) -> Self {
            stepped(watch::Sender::new(value))
        }

        pub(crate) fn subscribe(&self) -> Receiver<T> {
            stepped(self.deref().subscribe())
        }
    }

    impl<T> Receiver<T> {
        pub(crate) async fn changed(&mut self) -> Result<(), error::RecvError> {
            stepped(self.real.changed()).await
        }
    }
}
