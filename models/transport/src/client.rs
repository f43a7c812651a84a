//! A channel's transport, and the servers that it dials.

use std::io;
use std::sync::Arc;

use h2::frame::Frame;
use http::{Request, Response};
use tonic::body::Body;
use tonic::{Code, Status};

use crate::attempt::{Attempt, Carrier};
use crate::body::{Feed, read_to_end};
use crate::engine::{Endpoints, ReplayBudget};
use crate::explore::settle;
use crate::peer::{Peer, stream_limit};
use crate::policy::{Balancer, PickOptions, Policy};
use crate::rt::{self, JoinHandle, SyncRefCell};
use crate::transport::BoxIo;
use crate::transport::client::{Download, Sending, Settings, Target, Transport};
use crate::wire::{Buffered, status};

/// A call's task. It returns the name of its status, and the bytes that it got.
pub(crate) type Call = JoinHandle<(&'static str, Vec<u8>)>;

#[derive(Default)]
struct Network {
    /// Each connection so far, with the host that it went to.
    peers: Vec<(String, Peer)>,
    /// The hosts that refuse connections.
    down: Vec<&'static str>,
    dials: usize,
    /// New connections answer each request with OK.
    answers: bool,
}

pub(crate) struct Client {
    pub(crate) transport: Transport,
    network: Arc<SyncRefCell<Network>>,
    replay: Arc<ReplayBudget>,
}

impl Client {
    /// A client of the host `a` that has connected, and may have `limit` streams.
    pub(crate) fn connected(limit: u32) -> (Self, Peer) {
        Self::new("a:1", stream_limit(limit), |_| {}).connect()
    }

    /// Each server begins with `greeting`. Calls go to the first endpoint that has a stream free,
    /// over one connection, unless `edit` changes that.
    pub(crate) fn new(
        target: impl Into<Target>,
        greeting: Frame,
        edit: impl FnOnce(&mut Settings),
    ) -> Self {
        let (network, replay) = <(Arc<SyncRefCell<Network>>, Arc<ReplayBudget>)>::default();
        let shared = Arc::clone(&network);
        let mut settings = Settings {
            balancer: Balancer::PickFirst,
            max_connections_per_endpoint: 1,
            connector: Some(Arc::new(move |uri| {
                let socket = dial(&shared, uri.host().unwrap(), greeting.clone());
                Box::pin(async { socket })
            })),
            ..Settings::default()
        };
        edit(&mut settings);
        let transport =
            Transport::new(target.into(), settings, Arc::clone(&replay), Arc::default());
        Self { transport: transport.unwrap(), network, replay }
    }

    /// Dials every endpoint, and returns the first connection to be made.
    pub(crate) fn connect(self) -> (Self, Peer) {
        let transport = self.transport.clone();
        rt::spawn(async move { transport.connect().await.unwrap() });
        settle();
        let peer = self.network.borrow_mut().peers[0].1.clone();
        (self, peer)
    }

    /// Every connection that has been made to `host`.
    pub(crate) fn peers(&self, host: &str) -> Vec<Peer> {
        let network = self.network.borrow_mut();
        network.peers.iter().filter(|(to, _)| to == host).map(|(_, peer)| peer.clone()).collect()
    }

    pub(crate) fn dials(&self) -> usize {
        self.network.borrow_mut().dials
    }

    pub(crate) fn set_down(&self, hosts: &[&'static str]) {
        self.network.borrow_mut().down = hosts.to_vec();
    }

    pub(crate) fn answer_on_new_connections(&self) {
        self.network.borrow_mut().answers = true;
    }

    pub(crate) fn endpoints(&self) -> Arc<dyn Endpoints> {
        self.transport.endpoints().upgrade().unwrap()
    }

    /// A call's future, not yet polled.
    pub(crate) fn sending(&self, path: &str, body: Feed, attempt: Attempt) -> Sending {
        let request = Request::post(path).body(Buffered::new(Body::new(body))).unwrap();
        self.transport.clone().carry(request, attempt)
    }

    /// Spawns a call whose request is empty.
    pub(crate) fn call(&self, path: &str) -> Call {
        self.call_with(path, empty_request())
    }

    /// The same, for a call whose generation has `policy`.
    pub(crate) fn call_under(&self, policy: &Policy, path: &str) -> Call {
        let attempt = Attempt { pick_options: PickOptions::top(policy), ..Attempt::default() };
        rt::spawn(finish_call(self.sending(path, empty_request(), attempt)))
    }

    pub(crate) fn call_with(&self, path: &str, body: Feed) -> Call {
        rt::spawn(finish_call(self.sending(path, body, Attempt::default())))
    }

    /// [`call`](Self::call), taken as far as it can go.
    pub(crate) fn start(&self, path: &str) -> Call {
        let call = self.call(path);
        settle();
        call
    }

    /// Checks that no call is left, and that dropping the transport closes every connection.
    pub(crate) fn finish(self) {
        settle();
        let loads: Vec<_> = self.endpoints().report().iter().map(|it| it.load).collect();
        assert!(loads.iter().all(|load| *load == 0), "endpoints still count calls: {loads:?}");
        assert_eq!(self.replay.held(), 0, "bytes are still held for a resend");
        drop(self.transport);
        settle();
        let peers = self.network.borrow_mut().peers.clone();
        assert!(
            peers.iter().all(|(_, peer)| peer.is_closed()),
            "a connection outlives its channel"
        );
    }
}

fn dial(network: &SyncRefCell<Network>, host: &str, greeting: Frame) -> io::Result<BoxIo> {
    let (peer, socket) = Peer::server(greeting);
    let answers = {
        let mut network = network.borrow_mut();
        network.dials += 1;
        let is_up = !network.down.contains(&host);
        network.peers.extend(is_up.then(|| (host.to_owned(), peer.clone())));
        is_up.then_some(network.answers)
    };
    if answers.ok_or(io::ErrorKind::ConnectionRefused)? {
        peer.answer_requests();
    }
    Ok(Box::new(socket))
}

pub(crate) fn empty_request() -> Feed {
    Feed::of([""; 0], Ok(None))
}

/// Waits for a response, and reads it to its end.
pub(crate) async fn finish_call(
    response: impl Future<Output = Result<Response<Download>, Status>>,
) -> (&'static str, Vec<u8>) {
    let (head, body) = match response.await {
        Ok(response) => response.into_parts(),
        Err(status) => return (status::name(status.code()), Vec::new()),
    };
    let (bytes, end) = read_to_end(body).await;
    let end = status::from_end(end.map(|trailers| trailers.or(Some(head.headers))));
    (status::name(end.map_or_else(|status| status.code(), |_| Code::Ok)), bytes)
}
