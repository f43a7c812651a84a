//! For this repository's tests, fuzz targets and benchmarks. None of it is part of the API.

use std::task::{Context, Poll};

use http::Request;
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use crate::attempt::{Attempt, Carrier};
pub use crate::engine::CallRecord;
use crate::layer::handlers::Handlers;
use crate::layer::{RequestBody, ResponseFuture};
use crate::server::{InnerRoute, Services};
use crate::transport::client::Transport;
pub use crate::transport::client::target::{Endpoint, parse as parse_target};
use crate::transport::server::{Incoming, Responder};
use crate::wire::Buffered;
pub use crate::wire::framing::{Framing, Reassembler};
pub use crate::wire::pushback::parse as parse_pushback;
pub use crate::wire::timeout::{encode as encode_timeout, parse as parse_timeout};
use crate::{Channel, Control, Listener, Server, UnboundServer};

/// A channel whose calls skip the stop gate, the capture and the deadline: the gates' reference.
#[derive(Clone, Debug)]
pub struct WithoutPolicy(pub Channel);

impl Service<Request<Body>> for WithoutPolicy {
    type Response = <Channel as Service<Request<Body>>>::Response;
    type Error = Status;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let reply = self.0.transport.carry(request.map(Buffered::new), Attempt::default());
        ResponseFuture::direct::<_, Transport>(reply, None)
    }
}

/// Starts a server whose calls skip the same.
pub fn serve_without_policy(server: UnboundServer, listener: impl Into<Listener>) -> Server {
    Server::start(server.control(), listener.into(), server.transport, Bare(server.services))
}

#[derive(Clone)]
struct Bare(Services);

impl Responder for Bare {
    /// Always `None`. It takes the same room in a call's task as the real one.
    type Accepted = Option<<Services as Responder>::Accepted>;
    type Body = <Services as Responder>::Body;
    type Future = <Services as Responder>::Future;

    #[inline]
    fn accept<B>(&self, _: &Request<B>) -> Option<Self::Accepted> {
        Some(None)
    }

    fn deadline(_: &Self::Accepted) -> Option<tokio::time::Instant> {
        None
    }

    #[inline]
    fn answer(&self, _: Self::Accepted, request: Request<Incoming>) -> Self::Future {
        let request = request.map(RequestBody::direct);
        let reply = self.0.handlers.clone().carry(request, Attempt::default());
        ResponseFuture::direct::<RequestBody<Incoming>, Handlers<InnerRoute>>(reply, None)
    }
}

/// Shows `read` the record of each call that starts from now on, as that call ends.
///
/// # Panics
///
/// If the records have a reader already.
pub fn read_records<P>(control: &Control<P>, read: impl Fn(&CallRecord) + Send + Sync + 'static) {
    let is_first = control.engine.shared.record_reader.set(Box::new(read)).is_ok();
    assert!(is_first, "the records have a reader already");
}
