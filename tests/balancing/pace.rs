//! Backends that take their time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use retune::{Call, Chain, Channel, Interceptor, Next, Outcome};
use retune_tests::millis;
use retune_tests::network::Network;
use retune_tests::node::{Node, failures_in};
use tokio::time::sleep;

/// A server that takes its time over each call before the handler sees it.
pub struct Backend {
    pub node: Node,
    pace: Arc<Pace>,
}

#[derive(Default)]
struct Pace {
    delay_ms: AtomicU64,
    calls: AtomicUsize,
}

struct Delay(Arc<Pace>);

impl Interceptor for Delay {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0.calls.fetch_add(1, Ordering::Relaxed);
        sleep(millis(self.0.delay_ms.load(Ordering::Relaxed))).await;
        next.run(call).await
    }
}

impl Backend {
    pub fn new(network: &Network, host: &str) -> Self {
        let backend = Self { node: network.serve(host), pace: Arc::default() };
        let chain = Chain::new().with(Delay(Arc::clone(&backend.pace)));
        backend.node.server.control().set_interceptors(chain).unwrap();
        backend.takes(millis(10));
        backend
    }

    pub fn takes(&self, delay: Duration) {
        self.pace.delay_ms.store(delay.as_millis() as u64, Ordering::Relaxed);
    }

    /// How many calls have come since this was last asked.
    pub fn calls(&self) -> usize {
        self.pace.calls.swap(0, Ordering::Relaxed)
    }
}

pub async fn fleet<const N: usize>(hosts: [&str; N]) -> ([Backend; N], Channel) {
    let network = Network::default();
    (hosts.map(|host| Backend::new(&network, host)), network.connected(&hosts, |it| it).await)
}

/// Makes `calls` from `callers` loops, and returns each backend's percentage. None may fail.
pub async fn shares<const N: usize>(
    backends: &[Backend; N],
    channel: &Channel,
    callers: usize,
    calls: usize,
) -> [f64; N] {
    backends.iter().for_each(|backend| _ = backend.calls());
    // On paused time, callers that start together stay in step, and each backend answers all of its
    // calls between two picks. No real load does that.
    let caller = async |number: usize| {
        sleep(millis(number as u64 % 10)).await;
        failures_in(calls / callers, channel).await
    };
    let failures = join_all((0..callers).map(caller)).await;
    assert_eq!(failures.iter().sum::<usize>(), 0);
    backends.each_ref().map(|backend| 100.0 * backend.calls() as f64 / calls as f64)
}
