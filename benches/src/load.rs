//! The rows of the load comparison, and one timed round of a row.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::JoinSet;
use tonic::Request;

use crate::stubs::Note;
use crate::{Client, Link, Stack};

/// The stacks of every row. The first is the baseline.
pub const STACKS: [(&str, Stack); 4] = [
    ("tonic", Stack::Tonic),
    ("tonic, hand-built", Stack::HandBuilt),
    ("Retune, empty", Stack::EMPTY),
    ("Retune, full", Stack::FULL),
];

/// One kind of load.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// What the tables call it.
    pub name: &'static str,
    /// Tasks that each make one call after another.
    pub callers: usize,
    /// The payload of each message, both ways.
    pub bytes: usize,
    /// For a server stream, the messages in each call.
    pub messages: Option<u64>,
    /// The connection.
    pub link: Link,
}

const PLAIN: Link = Link { tls: false, max_streams: None, flaky: false };
const MIB: usize = 1 << 20;
static PAYLOAD: [u8; MIB] = [7; MIB];

const fn unary(name: &'static str, callers: usize, bytes: usize) -> Row {
    Row { name, callers, bytes, messages: None, link: PLAIN }
}

/// Every row. The first is the headline.
pub const ROWS: [Row; 10] = [
    unary("64 callers, 64 B", 64, 64),
    unary("1 caller, 64 B", 1, 64),
    unary("2,048 callers, 64 B", 2048, 64),
    Row {
        link: Link { max_streams: Some(200), ..PLAIN },
        ..unary("2,048 callers, 200 streams", 2048, 64)
    },
    Row { link: Link { tls: true, ..PLAIN }, ..unary("64 callers, 64 B, TLS", 64, 64) },
    Row { messages: Some(1000), ..unary("64 streams of 1,000 × 64 B", 64, 64) },
    unary("64 callers, 1 KiB", 64, 1024),
    unary("1 caller, 1 MiB", 1, MIB),
    unary("64 callers, 1 MiB", 64, MIB),
    unary("2,048 callers, 1 MiB", 2048, MIB),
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
        for mut client in std::iter::repeat_n(client.clone(), self.callers) {
            callers.spawn(async move {
                let mut latencies = Vec::new();
                while latencies.is_empty() || start.elapsed() < length {
                    let began = Instant::now();
                    self.call(&mut client).await;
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

    /// Makes one call, which must succeed.
    pub async fn call(self, client: &mut Client) {
        let note = Note { payload: Bytes::from_static(&PAYLOAD[..self.bytes]), ..Note::default() };
        match self.messages {
            Some(number) => {
                assert_eq!(client.download(Note { number, ..note }).await.unwrap(), number)
            }
            None => {
                assert_eq!(client.get(Request::new(note)).await.unwrap().payload.len(), self.bytes)
            }
        }
    }
}
