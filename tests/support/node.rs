//! One server with the test service, and the calls that these tests make.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use crate::{EchoServer, HOLD, Note, Service, call, note};
use retune::{Call, Channel, Interceptor, Listener, Next, Outcome, Server, ServerBuilder, Shape};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tonic::{Code, Request, Status};

pub type Running = JoinHandle<Result<Vec<Note>, Status>>;

pub struct Node {
    pub server: Server,
    pub service: Service,
}

impl Node {
    pub fn serve(
        listener: impl Into<Listener>,
        edit: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Self {
        let service = Service::default();
        let server = edit(Server::builder().add_service(EchoServer::new(service.clone())));
        Self { server: server.serve(listener).unwrap(), service }
    }

    pub async fn on_loopback(edit: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        Self::serve(TcpListener::bind("127.0.0.1:0").await.unwrap(), edit)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// How many requests have come since this was last asked.
    pub fn hits(&self) -> usize {
        self.service.take_arrivals().len()
    }

    /// Starts a call, and waits until it is held here.
    pub async fn hold(&self, channel: &Channel, shape: Shape) -> Running {
        let held = tokio::spawn(call(channel.clone(), shape, note(HOLD)));
        self.service.hold.reached().await;
        held
    }

    /// Lets a held call go, and checks that it succeeds.
    pub async fn finish(&self, held: Running) {
        self.service.hold.release();
        held.await.unwrap().unwrap();
    }
}

/// An interceptor that only takes its calls off the direct path.
pub struct Pass;

impl Interceptor for Pass {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        next.run(call).await
    }
}

/// A loopback port that refuses connections, and that no other test is given meanwhile. A server
/// can still listen on it.
pub fn reserve_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

/// A unary call that is not idempotent.
pub async fn put(channel: &Channel) -> Result<(), Status> {
    put_request(channel, Request::new(note("hello"))).await
}

pub async fn put_request(channel: &Channel, request: Request<Note>) -> Result<(), Status> {
    crate::EchoClient::new(channel.clone()).put(request).await.map(drop)
}

/// Makes calls one after another, and returns how many failed.
pub async fn failures_in(calls: usize, channel: &Channel) -> usize {
    let mut failures = 0;
    for _ in 0..calls {
        failures += usize::from(put(channel).await.is_err());
    }
    failures
}

pub fn within<T>(timeout: Duration, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(timeout);
    request
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Status>, code: Code, saying: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(saying), "{status:?}");
}

#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T, retune::Error>, saying: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(saying), "{error:?} does not say {saying:?}");
}
