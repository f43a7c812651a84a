//! A server's transport, its handlers, and the clients that connect to it.

use std::convert::Infallible;
use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http::{Request, Response};
use tokio::sync::mpsc;
use tonic::Status;

use crate::body::{Feed, ok_trailers, read_to_end};
use crate::call::Interrupt;
use crate::engine::TransportReport;
use crate::explore::{finished, settle};
use crate::peer::Peer;
use crate::rt::{self, Instant, SyncRefCell};
use crate::socket::Socket;
use crate::transport::server::{Incoming, Listener, Responder, Settings, Transport};

pub(crate) const WINDOW: u32 = 65_535;

pub(crate) struct Server {
    pub(crate) transport: Arc<Transport>,
    pub(crate) handlers: Handlers,
    backlog: mpsc::UnboundedSender<Result<Socket, Infallible>>,
    peers: SyncRefCell<Vec<Peer>>,
}

impl Server {
    pub(crate) fn new(edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings { keepalive: None, ..Settings::default() };
        edit(&mut settings);
        let (transport, handlers) = (Transport::new(settings), Handlers::default());
        let (backlog, mut sockets) = mpsc::unbounded_channel();
        let listener = Listener::from_stream(stream::poll_fn(move |cx| {
            rt::step();
            sockets.poll_recv(cx)
        }));
        transport.start(listener, handlers.clone());
        Self { transport, handlers, backlog, peers: SyncRefCell::default() }
    }

    /// Adds a client to the listener's backlog. It gives each stream this window.
    pub(crate) fn dial(&self, window: u32) -> Peer {
        let (peer, socket) = Peer::client(window);
        self.peers.borrow_mut().push(peer.clone());
        assert!(self.backlog.send(Ok(socket)).is_ok(), "the listener is open");
        peer
    }

    pub(crate) fn connect(&self, window: u32) -> Peer {
        let peer = self.dial(window);
        settle();
        peer
    }

    /// Spawns a rival that drains or cuts the transport.
    pub(crate) fn meanwhile(&self, act: impl FnOnce(&Transport) + Send + 'static) {
        let transport = Arc::clone(&self.transport);
        rt::spawn(async move { act(&transport) });
    }

    /// Spawns the wait with which a stop ends. Once that returns, nothing may be left.
    pub(crate) fn await_finish(&self) -> rt::JoinHandle<()> {
        let (transport, handlers) = (Arc::clone(&self.transport), self.handlers.clone());
        rt::spawn(async move {
            transport.finished().await;
            assert_eq!(handlers.running(), 0, "the server finished before its handlers");
            assert_eq!(counts(&transport), (0, 0, 0), "open calls, unread and unsent bytes");
            assert_eq!(transport.report().connections, 0);
        })
    }

    /// Checks that no call or byte is still counted, and that the server ends with its connections.
    pub(crate) fn finish(self) {
        settle();
        assert_eq!(counts(&self.transport), (0, 0, 0), "open calls, unread and unsent bytes");
        let peers = self.peers.borrow_mut().clone();
        peers.iter().for_each(Peer::close);
        self.transport.drain();
        let finish = self.await_finish();
        settle();
        finished(finish);
    }
}

/// The open calls, the unread bytes and the unsent bytes.
pub(crate) fn counts(transport: &Transport) -> (usize, usize, usize) {
    let TransportReport { open_calls, unread_bytes, unsent_bytes, .. } = transport.report();
    (open_calls, unread_bytes, unsent_bytes)
}

/// Answers each request by its path:
///
/// | Path | Handler |
/// |---|---|
/// | `/echo` | Reads the request to its end, and replies with those bytes |
/// | `/hang` | Holds the request unread, and never answers |
/// | `/detach` | Leaves the request for the model to read, and never answers |
/// | `/feed` | Replies with the body that the model gave |
/// | `/timed` | The same, with a deadline of 1 s |
/// | `/refuse` | The transport is told to refuse the stream |
#[derive(Clone, Default)]
pub(crate) struct Handlers(Arc<SyncRefCell<State>>);

#[derive(Default)]
struct State {
    started: usize,
    running: usize,
    most_running: usize,
    replies: Vec<Feed>,
    detached: Option<Incoming>,
}

impl Handlers {
    pub(crate) fn started(&self) -> usize {
        self.0.borrow_mut().started
    }

    pub(crate) fn running(&self) -> usize {
        self.0.borrow_mut().running
    }

    pub(crate) fn most_running(&self) -> usize {
        self.0.borrow_mut().most_running
    }

    /// The body with which the next `/feed` replies.
    pub(crate) fn next_reply(&self) -> Feed {
        let reply = Feed::default();
        self.0.borrow_mut().replies.insert(0, reply.clone());
        reply
    }

    pub(crate) fn take_detached(&self) -> Incoming {
        self.0.borrow_mut().detached.take().unwrap()
    }

    async fn handle(self, request: Request<Incoming>) -> Result<Feed, Status> {
        match request.uri().path() {
            "/echo" => {
                let (bytes, end) = read_to_end(request.into_body()).await;
                end.map(|_| Feed::of([bytes], ok_trailers()))
            }
            "/feed" | "/timed" => Ok(self.0.borrow_mut().replies.pop().unwrap()),
            "/detach" => {
                self.0.borrow_mut().detached = Some(request.into_body());
                pending().await
            }
            _ => pending().await,
        }
    }
}

impl Responder for Handlers {
    /// The call's deadline.
    type Accepted = Option<Instant>;
    type Body = Feed;
    type Future = Handler;

    fn accept<B>(&self, request: &Request<B>) -> Option<Option<Instant>> {
        let path = request.uri().path();
        (path != "/refuse").then(|| (path == "/timed").then(|| rt::now() + Duration::from_secs(1)))
    }

    fn deadline(deadline: &Option<Instant>) -> Option<Instant> {
        *deadline
    }

    fn answer(&self, _: &mut Option<Instant>, request: Request<Incoming>) -> Handler {
        let state = &mut *self.0.borrow_mut();
        (state.started, state.running) = (state.started + 1, state.running + 1);
        state.most_running = state.most_running.max(state.running);
        Handler(self.clone().handle(request).boxed(), self.clone())
    }
}

pub(crate) struct Handler(BoxFuture<'static, Result<Feed, Status>>, Handlers);

impl Future for Handler {
    type Output = Result<Response<Feed>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map_ok(Response::new)
    }
}

impl Interrupt for Handler {
    fn interrupt(&self, _: &Status) {}
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.1.0.borrow_mut().running -= 1;
    }
}
