//! Checks that the heap stays flat under updates, and grows at most linearly with open streams.

use allocation_counter::measure;
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use retune_benches::scenario::Scenario;
use retune_benches::stubs::Note;
use retune_benches::{Client, Link, Running, Stack};

/// Less than one byte for each update, let alone each call.
const FLAT: i64 = 64 << 10;

/// Tables grow by doubling, so a stream's share of them depends on where its count falls.
const LINEAR: f64 = 1.1;

fn main() {
    let mut scenario = Scenario::of(Stack::FULL);
    let republish = scenario.running.republisher();
    let growth = measure(|| {
        for _ in 0..100_000 {
            republish();
            scenario.run(10);
        }
    })
    .bytes_current;
    println!("1,000,000 calls with 100,000 updates a side: the heap grew by {growth} bytes");
    assert!(growth < FLAT, "the heap is not flat");

    for (name, stack) in [("empty", Stack::EMPTY), ("full", Stack::FULL)] {
        let [few, many] = [1_000, 10_000].map(|streams| bytes_per_open_stream(stack, streams));
        println!("{name} policy, bytes per open stream: {few:.0} at 1,000 and {many:.0} at 10,000");
        assert!(many <= few * LINEAR, "memory grows faster than the streams");
    }
}

/// Both sides together, once each duplex stream has echoed a message.
fn bytes_per_open_stream(stack: Stack, streams: usize) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let running = runtime.block_on(Running::start(stack, Link::default()));
    let Client::Retune(client) = &running.client else { unreachable!("the stack is Retune's") };
    let open_one = || {
        let mut client = client.clone();
        runtime.spawn(async move {
            let notes = stream::iter([Note::default()]).chain(stream::pending());
            let mut replies = client.chat(notes).await.unwrap().into_inner();
            replies.message().await.unwrap().unwrap();
            replies
        })
    };
    let mut open = Vec::new();
    let held = measure(|| open = runtime.block_on(join_all((0..streams).map(|_| open_one()))));
    assert!(open.iter().all(Result::is_ok));
    held.bytes_current as f64 / streams as f64
}
