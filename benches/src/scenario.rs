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
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { running: runtime.block_on(Running::start(stack, link)), calls, runtime }.warmed_up()
    }

    /// [`Calls::Get`] over a plain link.
    pub fn of(stack: Stack) -> Self {
        Self::new(stack, Link::default(), Calls::Get)
    }

    /// Two scenarios of `stack`, the first of which has had each side's chain replaced 100,000
    /// times. The second is its control: any history reorders the allocator's free lists, which
    /// alone moves a call's instructions by over 1%, and this way both share that history.
    pub fn replaced_and_control(stack: Stack) -> [Self; 2] {
        let [replaced, control] = [stack; 2].map(Self::of);
        replaced.running.churn(100_000);
        [replaced, control]
    }

    /// Makes enough calls for buffers, tables and free lists to settle.
    pub fn warmed_up(mut self) -> Self {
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
