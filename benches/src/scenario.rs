//! Calls with messages of 64 bytes, one at a time, with both ends on one thread. That makes their
//! instruction and allocation counts repeatable.

use tokio::runtime::{Builder, Runtime};

use crate::{Caller, Calls, Link, Running, Stack};

/// A stack that is connected and warm.
pub struct Scenario {
    /// The stack.
    pub running: Running,
    caller: Caller,
    runtime: Runtime,
}

impl Scenario {
    /// Starts `stack`, and warms it up.
    pub fn new(stack: Stack, link: Link, calls: Calls) -> Self {
        Self::cold(stack, link, calls).warmed_up()
    }

    fn cold(stack: Stack, link: Link, calls: Calls) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let running = runtime.block_on(Running::start(stack, link));
        Self { caller: Caller::new(running.client.clone(), calls, 64, 1), running, runtime }
    }

    /// [`Calls::Get`] over a plain link.
    pub fn of(stack: Stack) -> Self {
        Self::new(stack, Link::default(), Calls::Get)
    }

    /// [`of`](Self::of), after each side's chain has been replaced 100,000 times.
    pub fn replaced(stack: Stack) -> Self {
        let scenario = Self::cold(stack, Link::default(), Calls::Get);
        scenario.running.churn(100_000);
        scenario.warmed_up()
    }

    /// Makes enough calls for buffers, tables and free lists to settle.
    fn warmed_up(mut self) -> Self {
        self.run(300);
        self
    }

    /// Makes `count` calls, each of which must end as its kind should.
    pub fn run(&mut self, count: u64) {
        self.runtime.block_on(async {
            for _ in 0..count {
                self.caller.call().await;
            }
        });
    }
}
