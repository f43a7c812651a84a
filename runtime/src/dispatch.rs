//! The seam between policy and whatever carries a call. Policy code sees no socket through it,
//! and a transport sees no generation.

use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::Body;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::Status;

/// A body as the policy code handles it.
pub trait Messages: Body<Data = Bytes, Error = Status> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error = Status> + Unpin + Send + 'static> Messages for B {}

/// Carries one attempt to a server, or one request to its handler. It is always ready.
pub trait Dispatch<B>: Clone + Send + 'static {
    type Body: Messages;
    type Future: Future<Output = Result<Response<Self::Body>, Status>> + Send + 'static;

    fn dispatch(&mut self, request: Request<B>, attempt: Attempt) -> Self::Future;

    /// What the next attempt of the same call should be told.
    fn history(_finished: &Self::Future) -> History {
        History::default()
    }

    /// Copies the extensions that a later attempt needs.
    fn keep(extensions: &Extensions) -> Extensions {
        extensions.clone()
    }
}

/// What a carrier needs to know about an attempt, besides its request.
#[derive(Default)]
pub struct Attempt {
    /// The time left to this is sent as `grpc-timeout`.
    pub(crate) deadline: Option<Instant>,
    pub(crate) history: History,
    /// The request already counts against the replay budget.
    pub(crate) prepaid: bool,
    /// Told when the whole request is on a connection.
    pub(crate) written: Option<oneshot::Sender<()>>,
}

/// What a transport remembers across one call's attempts. Retry only hands it on.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The backend that took the latest attempt.
    pub(crate) backend: Option<u64>,
    /// The call has used its one resend.
    pub(crate) resent: bool,
}
