//! Addresses, listeners and dials. Clients and servers go by their numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use futures_util::StreamExt;
use retune::Listener;
use retune_tests::millis;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::link::{Link, Socket};

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    /// The server behind each host name.
    hosts: BTreeMap<String, usize>,
    listeners: BTreeMap<usize, UnboundedSender<Socket>>,
    /// Each client and server that cannot reach each other.
    parted: BTreeSet<(usize, usize)>,
    links: Vec<Link>,
}

impl Network {
    pub fn new(rng: Rng) -> Self {
        let (hosts, listeners, parted, links) = Default::default();
        Self(Arc::new(Mutex::new(State { rng, hosts, listeners, parted, links })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// One more address for `server`.
    pub fn new_address(&self, server: usize) -> String {
        let mut state = self.state();
        let host = format!("s{server}-{}.test", state.hosts.len());
        state.hosts.insert(host.clone(), server);
        format!("{host}:1")
    }

    pub fn listen(&self, server: usize) -> Listener {
        let (dialled, accepted) = unbounded_channel();
        self.state().listeners.insert(server, dialled);
        Listener::from_stream(UnboundedReceiverStream::new(accepted).map(io::Result::Ok))
    }

    pub async fn dial(self, client: usize, uri: http::Uri) -> io::Result<Socket> {
        let server = self.state().hosts[uri.host().unwrap()];
        let latency = millis(self.state().rng.u64(1..=5));
        sleep(latency).await;
        while self.state().parted.contains(&(client, server)) {
            sleep(millis(200)).await;
        }
        let (link, near, far) = Link::open(client, server, latency);
        let accepted = self.state().listeners[&server].send(far).is_ok();
        self.state().links.push(link);
        sleep(latency).await;
        if accepted { Ok(near) } else { Err(ErrorKind::ConnectionRefused.into()) }
    }

    /// Stalls or resumes the dials and the links between the two.
    pub fn set_parted(&self, client: usize, server: usize, is_parted: bool) {
        match is_parted {
            true => self.state().parted.insert((client, server)),
            false => self.state().parted.remove(&(client, server)),
        };
        for link in self.links(|link| (link.client, link.server) == (client, server)) {
            link.set_stalled(is_parted);
        }
    }

    /// The open links that `wanted` picks.
    pub fn links(&self, wanted: impl Fn(&Link) -> bool) -> Vec<Link> {
        self.state().links.iter().filter(|link| wanted(link) && link.is_open()).cloned().collect()
    }

    pub fn open_links(&self) -> usize {
        self.state().links.iter().filter(|link| link.is_open()).count()
    }

    pub fn bytes_in_transit(&self) -> usize {
        self.state().links.iter().map(Link::bytes_in_transit).sum()
    }

    pub fn digest(&self) -> u64 {
        self.state().links.iter().fold(0, |digest, link| digest.rotate_left(1) ^ link.digest())
    }
}
