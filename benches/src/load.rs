//! The rows of the load comparison, and one timed round of a row.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::{Caller, Calls, Client, Link, Stack};

/// The stacks of every row.
pub const STACKS: [(&str, Stack); 5] = [
    ("tonic", Stack::Tonic),
    ("tonic, intercepted", Stack::InterceptedTonic),
    ("empty", Stack::EMPTY),
    ("with policy", Stack::WITH_POLICY),
    ("full", Stack::FULL),
];

/// Each of Retune's stacks and its peer, by their places in [`STACKS`].
pub const PAIRS: [(usize, usize); 3] = [(2, 0), (3, 1), (4, 0)];

/// One kind of load.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// What the tables call it.
    pub name: &'static str,
    /// Tasks that each make one call after another.
    pub callers: usize,
    /// The payload of each message, both ways.
    pub bytes: usize,
    /// What each caller does.
    pub calls: Calls,
    /// The connection.
    pub link: Link,
}

const PLAIN: Link = Link { tls: false, max_streams: None, flaky: false };

const fn unary(name: &'static str, callers: usize, bytes: usize) -> Row {
    Row { name, callers, bytes, calls: Calls::Get, link: PLAIN }
}

const fn small(name: &'static str, calls: Calls) -> Row {
    Row { calls, ..unary(name, 64, 64) }
}

/// Every row. The first is the headline.
pub const ROWS: [Row; 17] = [
    unary("64 B", 64, 64),
    small("A deadline, a token and a trace", Calls::GetWithMetadata),
    Row { calls: Calls::GetWithMetadata, ..unary("The same metadata, 1 KiB", 64, 1024) },
    small("Calls that fail", Calls::GetMissing),
    small("Streams of 4 messages", Calls::Download(4)),
    small("Streams of 1,000 messages", Calls::Download(1000)),
    small("Ping-pong on open streams", Calls::PingPong),
    Row { link: Link { tls: true, ..PLAIN }, ..unary("TLS", 64, 64) },
    unary("1 caller", 1, 64),
    unary("2,048 callers", 2048, 64),
    Row {
        link: Link { max_streams: Some(200), ..PLAIN },
        ..unary("2,048 callers, 200 streams", 2048, 64)
    },
    unary("1 KiB", 64, 1024),
    unary("100 KB", 64, 100_000),
    unary("100 KB, 1 caller", 1, 100_000),
    unary("1 MiB", 64, 1 << 20),
    unary("1 MiB, 1 caller", 1, 1 << 20),
    unary("3 MB, 1 caller", 1, 3_000_000),
];

/// What one round measured.
#[derive(Debug)]
pub struct Round {
    /// Each call's time.
    pub latencies: Vec<Duration>,
    /// Calls over the time until the last one ended.
    pub calls_per_second: f64,
}

impl Row {
    /// Each caller makes calls until `length` has passed, and at least one.
    pub async fn round(self, client: &Client, length: Duration) -> Round {
        let start = Instant::now();
        let mut callers = JoinSet::new();
        for mut caller in self.callers(client) {
            callers.spawn(async move {
                let mut latencies = Vec::new();
                while latencies.is_empty() || start.elapsed() < length {
                    let began = Instant::now();
                    caller.call().await;
                    latencies.push(began.elapsed());
                }
                latencies
            });
        }
        let latencies = callers.join_all().await;
        let elapsed = start.elapsed();
        let latencies = latencies.concat();
        Round { calls_per_second: latencies.len() as f64 / elapsed.as_secs_f64(), latencies }
    }

    /// One for each of its tasks.
    pub fn callers(self, client: &Client) -> impl Iterator<Item = Caller> {
        (0..self.callers)
            .map(move |_| Caller::new(client.clone(), self.calls, self.bytes, fastrand::u64(..)))
    }
}
