//! For this repository's tests, fuzz targets and benchmarks. None of it is part of the API.

mod rollouts;

use std::io;
use std::task::{Context, Poll};

use http::Request;
use tonic::Status;
use tonic::body::Body;
use tower::Service;

pub use self::rollouts::{SimulatedCall, SimulatedRollout, draw_next, roll_out_unjudged};
use crate::attempt::{Attempt, Carrier};
pub use crate::balance::offline::OfflinePicks;
pub use crate::engine::CallRecord;
pub use crate::engine::statistics::{GroupBy, Statistics, StatisticsRow};
use crate::layer::handlers::Handlers;
use crate::layer::{RequestBody, ResponseFuture};
use crate::server::{InnerRoute, Services};
use crate::transport::client::Transport;
pub use crate::transport::client::target::{Destination, parse as parse_target};
use crate::transport::frame_observer::FrameObserver;
use crate::transport::server::{Incoming, Responder};
use crate::wire::Buffered;
pub use crate::wire::framing::{Framing, Reassembler};
pub use crate::wire::pushback::parse as parse_pushback;
pub use crate::wire::timeout::{encode as encode_timeout, parse as parse_timeout};
use crate::{Channel, Control, Listener, Server, UnboundServer};

/// All that a connection learns from the frames that it reads.
#[derive(Debug, Default, PartialEq)]
pub struct ObservedFrames {
    /// `None` until the peer's first SETTINGS.
    pub stream_limit: Option<u32>,
    /// The peer's limit on a list of headers.
    pub header_limit: usize,
    /// How many SETTINGS the peer has acknowledged.
    pub acknowledgements: u32,
    /// How many streams the peer has opened.
    pub streams_opened: u32,
    /// The latest GOAWAY.
    pub go_away: Option<ObservedGoAway>,
    /// How much more may be read in this turn.
    pub allowance: Option<usize>,
    /// What the frames have cost the turn.
    pub cost: usize,
}

/// The fields of a GOAWAY frame.
#[derive(Debug, PartialEq)]
pub struct ObservedGoAway {
    /// The last stream that the peer may have processed.
    pub last_stream: u32,
    /// The error code.
    pub code: u32,
    /// The start of the debug data.
    pub note: String,
}

/// Gives `reads` to a client's or a server's frame observer, in one turn.
pub fn observe_frames(on_client: bool, reads: &[&[u8]]) -> io::Result<ObservedFrames> {
    let mut observer =
        if on_client { FrameObserver::for_client() } else { FrameObserver::for_server() };
    reads.iter().try_for_each(|bytes| observer.follow(bytes))?;
    let (allowance, peer) = (observer.allowance(), observer.peer_info());
    observer.end_turn();
    Ok(ObservedFrames {
        stream_limit: peer.stream_limit(),
        header_limit: peer.header_limit(),
        acknowledgements: peer.acknowledgements(),
        streams_opened: peer.streams_opened(),
        go_away: peer.go_away().map(|frame| ObservedGoAway {
            last_stream: frame.last_stream,
            code: frame.reason.into(),
            note: frame.note,
        }),
        allowance,
        cost: peer.read(),
    })
}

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
    fn answer(&self, _: &mut Self::Accepted, request: Request<Incoming>) -> Self::Future {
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
    let is_first = control.engine.shared.readers.set_callback(Box::new(read));
    assert!(is_first, "the records have a reader already");
}

/// Has calls counted, as the admin service does.
pub fn statistics<P>(control: &Control<P>) -> Statistics {
    control.engine.statistics()
}
