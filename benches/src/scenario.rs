//! Unary calls of 64 bytes, one at a time, with both ends on one thread. That makes their
//! instruction and allocation counts repeatable.

use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};
use tonic::Request;

use crate::stubs::Note;
use crate::{Link, Running, Stack};

/// How each call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calls {
    /// To the idempotent method.
    Get,
    /// To the idempotent method, with the caller's own timeout.
    GetWithin(Duration),
    /// To the method that is never retried.
    Put,
}

/// A stack that is connected and warm.
pub struct Scenario {
    /// The stack.
    pub running: Running,
    calls: Calls,
    runtime: Runtime,
}

impl Scenario {
    /// Starts `stack`, and warms it up.
    pub fn new(stack: Stack, link: Link, calls: Calls) -> Self {
        Self::cold(stack, link, calls).warmed_up()
    }

    fn cold(stack: Stack, link: Link, calls: Calls) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { running: runtime.block_on(Running::start(stack, link)), calls, runtime }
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

    /// Makes `count` calls, each of which must succeed.
    pub fn run(&mut self, count: u64) {
        let client = &mut self.running.client;
        self.runtime.block_on(async {
            for _ in 0..count {
                let mut request =
                    Request::new(Note { payload: Bytes::from_static(&[7; 64]), ..Note::default() });
                if let Calls::GetWithin(timeout) = self.calls {
                    request.set_timeout(timeout);
                }
                let reply = match self.calls {
                    Calls::Put => client.put(request).await,
                    _ => client.get(request).await,
                };
                assert_eq!(reply.unwrap().payload.len(), 64);
            }
        });
    }
}
