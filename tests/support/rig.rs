//! A server with the test service and a channel to it.

use std::time::Duration;

use crate::echo::DESCRIPTORS;
use retune::{Chain, Channel, ChannelBuilder, Error, Methods, Server, ServerBuilder, Shape};
use tokio::task::JoinHandle;
use tonic::Status;

use crate::{EchoClient, EchoServer, Journal, Note, Service, call, note};

/// The idempotent unary method.
pub const GET: &str = "/echo.Echo/Get";
/// The one-way method.
pub const TELL: &str = "/echo.Echo/Tell";

/// Every method of the test service, with `Tell` one-way.
pub fn methods() -> Methods {
    Methods::from_descriptors(DESCRIPTORS).unwrap().one_way(TELL).unwrap()
}

/// Whose policy a test changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Client,
    Server,
}

/// Makes `client` and `server` tests of each `async fn(Side)` named, under paused time.
#[macro_export]
macro_rules! on_both_sides {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn client() {
                super::$test($crate::Side::Client).await;
            }

            #[tokio::test(start_paused = true)]
            async fn server() {
                super::$test($crate::Side::Server).await;
            }
        }
    )*};
}

/// Both ends, with [`methods`] declared on each.
#[allow(missing_docs)]
pub struct Rig {
    pub service: Service,
    pub server: Server,
    pub channel: Channel,
    pub journal: Journal,
}

/// Runs the same code against either side's control.
macro_rules! with_control {
    ($rig:expr, $side:expr, |$control:ident| $body:expr) => {
        match $side {
            Side::Client => {
                let $control = $rig.channel.control();
                $body
            }
            Side::Server => {
                let $control = $rig.server.control();
                $body
            }
        }
    };
}

impl Rig {
    /// In memory, with the empty policy.
    pub fn new() -> Self {
        Self::with(|server| server, |channel| channel)
    }

    /// In memory, with no method declared on either side.
    pub fn undeclared() -> Self {
        Self::with(
            |server| server.methods(Methods::new()),
            |channel| channel.methods(Methods::new()),
        )
    }

    /// In memory, with these changes to the builders.
    pub fn with(
        server: impl FnOnce(ServerBuilder) -> ServerBuilder,
        channel: impl FnOnce(ChannelBuilder) -> ChannelBuilder,
    ) -> Self {
        let (service, (target, listener)) = (Service::default(), retune::memory::pair());
        let server = server(serving(&service)).serve(listener).unwrap();
        let channel = channel(Channel::builder(target).methods(methods())).build().unwrap();
        Self { service, server, channel, journal: Journal::default() }
    }

    /// Over loopback TCP, with these changes to the builders.
    pub async fn over_tcp(
        server: impl FnOnce(ServerBuilder) -> ServerBuilder,
        channel: impl FnOnce(ChannelBuilder) -> ChannelBuilder,
    ) -> Self {
        let service = Service::default();
        let server = server(serving(&service)).bind("127.0.0.1:0").await.unwrap();
        let channel =
            channel(Channel::builder(server.local_addr()).methods(methods())).build().unwrap();
        Self { service, server, channel, journal: Journal::default() }
    }

    /// A stub over the channel.
    pub fn client(&self) -> EchoClient<Channel> {
        EchoClient::new(self.channel.clone())
    }

    /// Makes one unary call.
    pub async fn get(&self) -> Result<Note, Status> {
        Ok(self.client().get(note("hello")).await?.into_inner())
    }

    /// Starts a call in a task of its own.
    pub fn spawn(&self, shape: Shape, text: &str) -> JoinHandle<Result<Vec<Note>, Status>> {
        tokio::spawn(call(self.channel.clone(), shape, note(text)))
    }

    /// Starts a call, and waits until its handler is at the service's `hold`.
    pub async fn hold(&self, shape: Shape) -> JoinHandle<Result<Vec<Note>, Status>> {
        let held = self.spawn(shape, crate::HOLD);
        self.service.hold.reached().await;
        held
    }

    /// Publishes a chain of the journal's interceptors with these names.
    pub fn set_chain(&self, side: Side, names: &str) -> u64 {
        self.set_interceptors(side, self.journal.chain(names)).unwrap()
    }

    /// `Control::set_interceptors` on either side.
    pub fn set_interceptors(&self, side: Side, chain: Chain) -> Result<u64, Error> {
        with_control!(self, side, |control| control.set_interceptors(chain))
    }

    /// `Control::set_timeout` on either side.
    pub fn set_timeout(&self, side: Side, timeout: Option<Duration>) -> Result<u64, Error> {
        with_control!(self, side, |control| control.set_timeout(timeout))
    }

    /// `Control::generation` on either side.
    pub fn generation(&self, side: Side) -> u64 {
        with_control!(self, side, |control| control.generation())
    }

    /// `Control::in_flight` on either side.
    pub fn in_flight(&self, side: Side) -> usize {
        with_control!(self, side, |control| control.in_flight())
    }

    /// `Control::retired` on either side.
    pub fn retired(&self, side: Side) -> Vec<u64> {
        with_control!(self, side, |control| control.retired())
    }

    /// Stops either side.
    pub async fn stop(&self, side: Side, grace: Duration) {
        match side {
            Side::Client => self.channel.stop(grace).await,
            Side::Server => self.server.stop(grace).await,
        }
    }

    /// Waits until neither side has a call in flight, and no handler runs.
    pub async fn drained(&self) {
        let open = || self.in_flight(Side::Client) + self.in_flight(Side::Server);
        crate::until(|| open() + self.service.running() == 0).await;
    }
}

impl Default for Rig {
    fn default() -> Self {
        Self::new()
    }
}

fn serving(service: &Service) -> ServerBuilder {
    Server::builder().methods(methods()).add_service(EchoServer::new(service.clone()))
}
