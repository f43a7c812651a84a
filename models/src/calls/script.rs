//! The messages that each end of a call will send.

use bytes::Bytes;
use retune::Shape;

/// A call with several encoded messages in one direction, or in both.
///
/// Each message of a stream is a step, and so is the caller's half-close. The service may fail the
/// call at any point. It ends the call with OK only after the half-close and its last message.
///
/// ```
/// use retune_models::calls::{Scenario, StreamingCall, check};
///
/// check(|| {
///     Scenario::server(|_| {})
///         .stream("/shop.Orders/Chat", StreamingCall::duplex(["a", "b"], ["c"]))
///         .deadline(None)
///         .stop(None)
///         .always("the requests arrive in order", |history| {
///             history.requests().zip(["a", "b"]).all(|(got, sent)| got == sent)
///         })
/// });
/// ```
#[derive(Clone, Debug)]
pub struct StreamingCall(pub(super) Script);

impl StreamingCall {
    /// The caller sends `requests`, and the service answers with the scenario's one
    /// [`reply`](super::Scenario::reply).
    pub fn client_streaming(requests: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        Self(Script::new(Shape::ClientStreaming, encoded(requests), Vec::new()))
    }

    /// The caller starts with its one `request`, and the service sends `replies`.
    pub fn server_streaming(
        request: impl Into<Bytes>,
        replies: impl IntoIterator<Item: Into<Bytes>>,
    ) -> Self {
        Self(Script::new(Shape::ServerStreaming, vec![request.into()], encoded(replies)))
    }

    /// The caller sends `requests` and the service sends `replies`, and neither waits for the other.
    pub fn duplex(
        requests: impl IntoIterator<Item: Into<Bytes>>,
        replies: impl IntoIterator<Item: Into<Bytes>>,
    ) -> Self {
        Self(Script::new(Shape::Duplex, encoded(requests), encoded(replies)))
    }
}

fn encoded(messages: impl IntoIterator<Item: Into<Bytes>>) -> Vec<Bytes> {
    messages.into_iter().map(Into::into).collect()
}

/// The messages of a call of any shape.
#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) shape: Shape,
    pub(super) requests: Vec<Bytes>,
    /// Empty for a call with one reply, which the scenario holds.
    pub(super) replies: Vec<Bytes>,
}

impl Script {
    fn new(shape: Shape, requests: Vec<Bytes>, replies: Vec<Bytes>) -> Self {
        Self { shape, requests, replies }
    }

    pub(super) fn unary(request: impl Into<Bytes>) -> Self {
        Self::new(Shape::Unary, vec![request.into()], Vec::new())
    }

    pub(super) fn streams_requests(&self) -> bool {
        matches!(self.shape, Shape::ClientStreaming | Shape::Duplex)
    }

    pub(super) fn streams_replies(&self) -> bool {
        matches!(self.shape, Shape::ServerStreaming | Shape::Duplex)
    }
}
