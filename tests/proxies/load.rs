//! Callers that never pause, with calls that may not be repeated.

use std::time::Duration;

use retune::Channel;
use retune_tests::node::within;
use retune_tests::{EchoClient, note, secs};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Status;

/// The response header in which a proxy gives the number of its configuration.
pub const REVISION: &str = "proxy-revision";

const CALLERS: usize = 32;
const PATIENCE: Duration = secs(60);

#[derive(Default)]
pub struct Tally {
    pub served: usize,
    pub failures: Vec<Status>,
    /// The highest [`REVISION`] of any reply.
    pub revision: u32,
    is_over: bool,
}

pub struct Load {
    tally: watch::Sender<Tally>,
    callers: JoinSet<()>,
}

impl Load {
    pub fn start(channel: &Channel) -> Self {
        let tally = watch::Sender::default();
        let callers = (0..CALLERS).map(|_| keep_calling(channel.clone(), tally.clone())).collect();
        Self { tally, callers }
    }

    /// Waits until `condition` holds, which is checked after each call.
    pub async fn until(&self, condition: impl FnMut(&Tally) -> bool) {
        let mut tally = self.tally.subscribe();
        let is_met = timeout(PATIENCE, tally.wait_for(condition)).await.is_ok();
        assert!(is_met, "the load is stuck; failures: {:?}", self.tally.borrow().failures.first());
    }

    /// Lets the open calls end, requires that no call failed, and returns how many there were.
    pub async fn finish(self) -> usize {
        self.tally.send_modify(|tally| tally.is_over = true);
        self.callers.join_all().await;
        let Tally { served, failures, .. } = &*self.tally.borrow();
        let (lost, first) = (failures.len(), failures.first());
        assert_eq!(lost, 0, "calls were lost beside {served} that were served, first: {first:?}");
        *served
    }
}

async fn keep_calling(channel: Channel, tally: watch::Sender<Tally>) {
    let mut client = EchoClient::new(channel);
    while !tally.borrow().is_over {
        let outcome = client.put(within(PATIENCE, note("hello"))).await;
        tally.send_modify(|tally| match outcome {
            Ok(reply) => {
                let revision = reply.metadata().get(REVISION).unwrap().to_str().unwrap();
                tally.revision = tally.revision.max(revision.parse().unwrap());
                tally.served += 1;
            }
            Err(status) => tally.failures.push(status),
        });
    }
}
