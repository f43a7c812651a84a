//! Calls with messages of 64 bytes, one at a time, with both ends on one thread. That makes their
//! instruction and allocation counts repeatable.

use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};
use tonic::{Code, Request};

use crate::echo::MISSING;
use crate::stubs::Note;
use crate::{Client, Link, Running, Stack};

/// How each call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calls {
    /// To the idempotent method.
    Get,
    /// To the idempotent method, with the caller's own timeout.
    GetWithin(Duration),
    /// To the method that is never retried.
    Put,
    /// To the idempotent method, whose handler fails with a code that is not retried.
    GetMissing,
    /// To the server stream, for this many messages.
    Download(u64),
}

impl Calls {
    async fn make_one(self, client: &mut Client) {
        let note =
            |number| Note { payload: Bytes::from_static(&[7; 64]), number, ..Note::default() };
        match self {
            Self::Get | Self::GetWithin(_) => {
                let mut request = Request::new(note(0));
                if let Self::GetWithin(timeout) = self {
                    request.set_timeout(timeout);
                }
                assert_eq!(client.get(request).await.unwrap().payload.len(), 64);
            }
            Self::Put => {
                assert_eq!(client.put(Request::new(note(0))).await.unwrap().payload.len(), 64)
            }
            Self::GetMissing => {
                let reply = client.get(Request::new(note(MISSING))).await;
                assert_eq!(reply.unwrap_err().code(), Code::NotFound);
            }
            Self::Download(count) => assert_eq!(client.download(note(count)).await.unwrap(), count),
        }
    }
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

    /// Makes `count` calls, each of which must end as its kind should.
    pub fn run(&mut self, count: u64) {
        let client = &mut self.running.client;
        self.runtime.block_on(async {
            for _ in 0..count {
                self.calls.make_one(client).await;
            }
        });
    }
}
