//! Lets the policy code be always ready over a tower service that may not be.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt};

use crate::BoxError;

pin_project! {
    /// The service's own future, or one that first waits for the service to be ready.
    #[project = CalledProjection]
    pub enum Called<F, T> {
        Now { #[pin] reply: F },
        Later { reply: BoxFuture<'static, Result<T, BoxError>> },
    }
}

impl<F, T> Called<F, T> {
    /// Calls `service` now if it is ready, which neither clones nor allocates.
    #[inline]
    pub(crate) fn new<S, R>(service: &mut S, request: R) -> Self
    where
        S: Service<R, Response = T, Error: Into<BoxError>, Future = F> + Clone + Send + 'static,
        R: Send + 'static,
        F: Send,
    {
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::Now { reply: service.call(request) },
            Poll::Ready(Err(error)) => Self::failed(error.into()),
            Poll::Pending => {
                // The instance that was polled holds the place in the queue, so it does the waiting.
                let queued = mem::replace(service, service.clone());
                let reply = async { queued.oneshot(request).await.map_err(Into::into) };
                Self::Later { reply: Box::pin(reply) }
            }
        }
    }

    pub(crate) fn failed(error: BoxError) -> Self {
        Self::Later { reply: Box::pin(async { Err(error) }) }
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for Called<F, T> {
    type Output = Result<T, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            CalledProjection::Now { reply } => reply.poll(cx).map_err(Into::into),
            CalledProjection::Later { reply } => reply.as_mut().poll(cx),
        }
    }
}
