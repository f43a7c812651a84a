//! Prints the bytes that one call of a row allocates under each stack, both sides together.
//!
//! The load comparison runs this as a process of its own, so that the counting allocator slows
//! none of its timings.

use futures_util::future::join_all;
use retune_benches::load::{ROWS, STACKS};
use retune_benches::{Caller, Running};

fn main() {
    let index: usize =
        std::env::args().nth(1).and_then(|row| row.parse().ok()).expect("a row's index");
    let row = ROWS[index];
    // The counter sees one thread. More callers than this change the figure little.
    let (callers, waves) = (row.callers.min(64), if row.bytes > 1024 { 2 } else { 20 });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (_, stack) in STACKS {
        let running = runtime.block_on(Running::start(stack, row.link));
        let mut clients = Vec::from_iter(row.callers(&running.client).take(callers));
        let mut wave = || runtime.block_on(join_all(clients.iter_mut().map(Caller::call)));
        wave();
        let counted = allocation_counter::measure(|| (0..waves).for_each(|_| _ = wave()));
        println!("{}", counted.bytes_total / (callers * waves) as u64);
    }
}
