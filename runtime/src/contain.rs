//! Keeps a panic in users' code to the one call that ran it.

use std::any::Any;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Body, Frame};
use tonic::Status;

use crate::error::BoxError;
use crate::rt;

/// Runs `code`, and turns a panic into INTERNAL. The status names `culprit` and nothing else,
/// since it may reach the peer. The panic's text goes to the log.
#[inline]
pub(crate) fn contain<T>(culprit: &str, code: impl FnOnce() -> T) -> Result<T, Status> {
    rt::catch_panic(code).map_err(|panic| report(culprit, &*panic))
}

/// [`contain`] for the application's connector or resolver. A panic there would end
/// a task that calls are waiting for.
pub(crate) async fn contain_io<T>(
    culprit: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    ended.map_err(|panic| io::Error::other(report(culprit, &*panic).message()))?
}

#[cold]
fn report(culprit: &str, panic: &(dyn Any + Send)) -> Status {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or_else(|| panic.downcast_ref::<&str>().copied());
    tracing::error!(panic = text, "{culprit} panicked");
    Status::internal(format!("{culprit} panicked"))
}

/// A user's stream of messages, whose panic or error becomes the call's status.
#[derive(Debug)]
pub struct Contained<B>(pub(crate) B);

impl<B> Body for Contained<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        contain("a message stream", || Pin::new(&mut self.0).poll_frame(cx))?
            .map_err(|error| Status::from_error(error.into()))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
