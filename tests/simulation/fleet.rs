//! The servers and channels of one seed.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use retune::{Channel, Endpoint, Keepalive, Server, ServerControl, Snapshot, Target};
use retune_tests::{EchoServer, methods, millis, secs};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic_health::pb::health_server::HealthServer;

use crate::handler::Handler;
use crate::health::Health;
use crate::ledger::Ledger;
use crate::network::Network;

/// The only option that every channel is given, since without it nothing finds a silent link.
pub const KEEPALIVE: Keepalive =
    Keepalive { interval: secs(3), timeout: secs(1), while_idle: false };

/// The least that `max_unread_bytes` can be.
pub const SMALL_BUDGET: usize = 4 << 20;

pub const ZONES: [&str; 2] = ["east", "west"];

/// What interceptors get to unwind, after a stop's grace.
const UNWINDING: Duration = secs(5);

pub struct Fleet {
    pub ledger: Ledger,
    pub network: Network,
    pub clients: Vec<Client>,
    pub hosts: Vec<Host>,
    options: Options,
    /// Of every server that has run.
    controls: Mutex<Vec<ServerControl>>,
    stops: Mutex<Vec<JoinHandle<()>>>,
}

pub struct Client {
    pub channel: Channel,
    /// It makes none of its steady calls meanwhile.
    pub is_idle: AtomicBool,
    pub candidate: LastCandidate,
    discovery: UnboundedSender<Result<Vec<Endpoint>, Infallible>>,
}

/// The candidate of a channel's latest rollout, which may have ended.
pub type LastCandidate = Arc<Mutex<Option<Snapshot>>>;

/// A place where one server after another runs.
pub struct Host {
    pub handler: Handler,
    pub health: Health,
    pub addresses: Mutex<Vec<String>>,
    /// What discovery says of each of its addresses.
    pub weight_and_zone: Mutex<(f64, &'static str)>,
    server: Mutex<Option<Server>>,
}

/// Where the servers depart from the defaults, to reach what only scale or time would.
#[derive(Debug)]
struct Options {
    max_concurrent_streams: Option<u32>,
    max_connection_age: Option<Duration>,
    max_unread_bytes: Option<usize>,
}

impl Fleet {
    pub fn start(rng: &mut Rng) -> Arc<Self> {
        let (ledger, network) = (Ledger::new(), Network::new(rng.fork()));
        let options = Options {
            max_concurrent_streams: (rng.u8(..4) == 0).then(|| rng.u32(10..20)),
            max_connection_age: (rng.u8(..4) == 0).then(|| millis(rng.u64(2_000..10_000))),
            max_unread_bytes: (rng.u8(..3) == 0).then_some(SMALL_BUDGET),
        };
        let hosts = (0..rng.choice([1, 2, 2, 3, 3, 4, 6]).unwrap()).map(|server| Host {
            handler: Handler { server, ledger: ledger.clone(), sickness: Arc::default() },
            addresses: Mutex::new(
                (0..rng.choice([1, 1, 2]).unwrap()).map(|_| network.new_address(server)).collect(),
            ),
            weight_and_zone: Mutex::new((1.0, ZONES[server % 2])),
            health: Health::default(),
            server: Mutex::default(),
        });
        let hosts: Vec<_> = hosts.collect();
        let clients: Vec<_> = (0..rng.usize(1..=2)).map(|it| Client::new(it, &network)).collect();
        let sizes = format!("{} clients, {} servers", clients.len(), hosts.len());
        ledger.tell("fleet", format_args!("{sizes}, {options:?}"));

        let (controls, stops) = Default::default();
        let fleet = Self { ledger, network, clients, hosts, options, controls, stops };
        (0..fleet.hosts.len()).for_each(|server| fleet.start_server(server));
        fleet.announce();
        Arc::new(fleet)
    }

    pub fn servers_started(&self) -> usize {
        self.controls.lock().unwrap().len()
    }

    pub fn start_server(&self, server: usize) {
        let host = &self.hosts[server];
        let mut builder = Server::builder()
            .methods(methods())
            .add_service(EchoServer::new(host.handler.clone()))
            .add_service(HealthServer::new(host.health.clone()));
        if let Some(streams) = self.options.max_concurrent_streams {
            builder = builder.max_concurrent_streams(streams);
        }
        if let Some(age) = self.options.max_connection_age {
            builder = builder.max_connection_age(age);
        }
        if let Some(bytes) = self.options.max_unread_bytes {
            builder = builder.max_unread_bytes(bytes);
        }
        let started = builder.serve(self.network.listen(server)).unwrap();
        self.controls.lock().unwrap().push(started.control());
        *host.server.lock().unwrap() = Some(started);
        self.ledger.tell("start", format_args!("server {server}"));
    }

    /// Returns at once, so that a successor can start while this one drains.
    pub fn stop_server(&self, server: usize, grace: Duration) {
        let stopping = self.hosts[server].server.lock().unwrap().take().unwrap();
        self.ledger.tell("stop", format_args!("server {server}, with a grace of {grace:?}"));
        let ledger = self.ledger.clone();
        let stop = async move { keeps_its_bound(&ledger, grace, stopping.stop(grace)).await };
        self.stops.lock().unwrap().push(tokio::spawn(stop));
    }

    /// `None` while no server runs there.
    pub fn control(&self, server: usize) -> Option<ServerControl> {
        self.hosts[server].server.lock().unwrap().as_ref().map(Server::control)
    }

    /// One of the server's addresses.
    pub fn address(&self, server: usize) -> String {
        self.hosts[server].addresses.lock().unwrap()[0].clone()
    }

    /// Tells every channel the addresses as they are now.
    pub fn announce(&self) {
        let endpoints = self.hosts.iter().flat_map(|host| {
            let (weight, zone) = *host.weight_and_zone.lock().unwrap();
            let addresses = host.addresses.lock().unwrap().clone().into_iter();
            addresses.map(move |it| Endpoint::new(it).weight(weight).label("zone", zone))
        });
        let endpoints: Vec<_> = endpoints.collect();
        self.ledger.tell("addresses", format_args!("{endpoints:?}"));
        for client in &self.clients {
            client.discovery.send(Ok(endpoints.clone())).unwrap();
        }
    }

    pub fn has_small_budget(&self) -> bool {
        self.options.max_unread_bytes.is_some()
    }

    pub fn limits_streams(&self) -> bool {
        self.options.max_concurrent_streams.is_some()
    }

    pub fn any_client(&self, rng: &mut Rng) -> usize {
        rng.usize(..self.clients.len())
    }

    /// This many different servers, in any order.
    pub fn any_servers(&self, rng: &mut Rng, count: usize) -> Vec<usize> {
        let mut servers: Vec<_> = (0..self.hosts.len()).collect();
        rng.shuffle(&mut servers);
        servers.truncate(count);
        servers
    }

    /// Call it once every call has ended.
    pub async fn check_counts_are_zero(&self) {
        let channels = || self.clients.iter().map(|client| client.channel.control());
        // To a server, a health watch is a call.
        channels().for_each(|it| _ = it.update(|policy| policy.health_check = None).unwrap());
        sleep(millis(100)).await;

        for held in channels().map(|control| control.replay_bytes()) {
            self.ledger.require(held == 0, || format!("{held} bytes are still held for replay"));
        }
        let servers = self.controls.lock().unwrap();
        for report in channels().map(|it| it.report()).chain(servers.iter().map(|it| it.report())) {
            let is_quiet = report.in_flight == 0
                && report.retired.is_empty()
                && report.limits.iter().all(|limit| limit.running == 0 && limit.waiting == 0)
                && report.endpoints.iter().all(|endpoint| endpoint.load == 0);
            self.ledger.require(is_quiet, || format!("a count is not back at zero: {report:?}"));
        }
    }

    /// Stops both sides, in either order.
    pub async fn stop(&self, rng: &mut Rng) {
        let grace = millis(rng.choice([0, 20, 1_000]).unwrap());
        self.ledger.excuse(None, self.ledger.now(), Duration::ZERO);
        let channels = self.clients.iter().map(|client| client.channel.stop(grace));
        let channels = keeps_its_bound(&self.ledger, grace, join_all(channels));
        let servers = async {
            (0..self.hosts.len()).for_each(|server| self.stop_server(server, grace));
            let stops = std::mem::take(&mut *self.stops.lock().unwrap());
            join_all(stops).await;
        };
        if rng.bool() {
            channels.await;
            servers.await;
        } else {
            servers.await;
            channels.await;
        }
        // Slow readers have yet to find that their calls have ended.
        sleep(secs(1)).await;
        let links = self.network.open_links();
        self.ledger.require(links == 0, || format!("{links} links outlived every stop"));
    }
}

async fn keeps_its_bound(ledger: &Ledger, grace: Duration, stop: impl Future) {
    let has_ended = tokio::time::timeout_at(Instant::now() + grace + UNWINDING, stop).await.is_ok();
    ledger.require(has_ended, || format!("a stop with a grace of {grace:?} outlasted its bound"));
}

impl Client {
    fn new(client: usize, network: &Network) -> Self {
        let (network, (discovery, sets)) = (network.clone(), unbounded_channel());
        let channel = Channel::builder(Target::stream("fleet", UnboundedReceiverStream::new(sets)))
            .methods(methods())
            .keepalive(KEEPALIVE)
            .connector(move |uri| network.clone().dial(client, uri));
        Self {
            channel: channel.build().unwrap(),
            is_idle: false.into(),
            candidate: Arc::default(),
            discovery,
        }
    }
}
