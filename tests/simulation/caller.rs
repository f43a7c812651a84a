//! The client's half of a script.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::poll_immediate;
use futures_util::stream;
use retune::{Channel, MaxAttempts, Policy};
use retune_tests::{EchoClient, Note};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Request, Status, Streaming};

use crate::fleet::{Client, Fleet, LastCandidate};
use crate::invariants::TIMER_SLACK;
use crate::ledger::{CALL_ID, Call, Ending, Ledger};
use crate::policies;
use crate::script::{Method, Script};

/// Makes the call in a task of its own.
pub fn start(fleet: &Fleet, client: usize, script: Script) {
    let Client { channel, candidate, .. } = &fleet.clients[client];
    spawn(&fleet.ledger, client, channel.clone(), Arc::clone(candidate), script);
}

pub fn start_on(ledger: &Ledger, client: usize, channel: Channel, script: Script) {
    spawn(ledger, client, channel, Arc::default(), script);
}

fn spawn(ledger: &Ledger, client: usize, channel: Channel, last: LastCandidate, script: Script) {
    let ledger = ledger.clone();
    tokio::spawn(async move {
        let current = channel.control().current();
        let terms = policies::terms(&current.policy, &script);
        let id = {
            let last = last.lock().unwrap();
            // The end of a rollout publishes a later generation than its candidate.
            let candidate = last.as_ref().filter(|it| it.generation > current.generation);
            let either = || [&current].into_iter().chain(candidate).map(|it| &it.policy);
            let attempts = either().map(|it| policies::terms(it, &script).max_attempts).max();
            let has_weights = |it: &Policy| it.endpoints.values().any(|it| it.weight.is_some());
            let (started, calls) = (ledger.now(), &mut ledger.entries().calls);
            calls.push(Call {
                deadline: started + terms.timeout,
                generation: current.generation,
                candidate: candidate.map(|it| it.generation),
                max_attempts: attempts.unwrap() as usize,
                checks_health: either().all(|it| it.health_check.is_some()),
                overrides_weights: either().any(has_weights),
                ..Call::new(client, script, started)
            });
            calls.len() - 1
        };
        drop((current, last));
        let deadline = Instant::now() + terms.timeout;
        let caller = Caller { id, script, deadline, sets_timeout: terms.sets_timeout };
        let impatience = async {
            match script.patience {
                Some(patience) => sleep(patience).await,
                None => pending().await,
            }
        };
        let ending = tokio::select! {
            biased;
            result = caller.call_with_neglect(channel) => result.into(),
            () = impatience => Ending::Dropped,
            () = sleep_until(deadline + TIMER_SLACK) => Ending::Overdue,
        };
        ledger.entries().calls[id].ended = Some((ledger.now(), ending));
    });
}

struct Caller {
    id: usize,
    script: Script,
    deadline: Instant,
    sets_timeout: bool,
}

impl Caller {
    async fn call_with_neglect(&self, channel: Channel) -> Result<(), Status> {
        let mut call = pin!(self.call(channel));
        if !self.script.neglect.is_zero() {
            if let Some(result) = poll_immediate(&mut call).await {
                return result;
            }
            sleep_until(self.deadline.min(Instant::now() + self.script.neglect)).await;
        }
        call.await
    }

    async fn call(&self, channel: Channel) -> Result<(), Status> {
        let (mut client, id, script) = (EchoClient::new(channel), self.id, self.script);
        let one = || self.request(script.note(id, 0));
        let many =
            || self.request(stream::iter((0..script.messages).map(move |at| script.note(id, at))));
        let reply = match script.method {
            Method::Get => client.get(one()).await?,
            Method::Put => client.put(one()).await?,
            Method::Upload => client.upload(many()).await?,
            Method::Tell => return client.tell(one()).await.map(drop),
            Method::Download => return self.read(client.download(one()).await?.into_inner()).await,
            Method::Chat => return self.read(client.chat(many()).await?.into_inner()).await,
        };
        script.check(id, 0, Some(reply.into_inner()))
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(CALL_ID, self.id.into());
        if let Some(attempts) = self.script.max_attempts {
            request.extensions_mut().insert(MaxAttempts(attempts));
        }
        if self.sets_timeout {
            request.set_timeout(self.script.timeout);
        }
        request
    }

    async fn read(&self, mut replies: Streaming<Note>) -> Result<(), Status> {
        let mut rest = self.script.absence;
        for index in 0..=self.script.messages {
            // Any reader is back by the deadline, to see that the call has ended.
            let back = self.deadline.min(Instant::now() + rest);
            if back > Instant::now() {
                sleep_until(back).await;
            }
            self.script.check(self.id, index, replies.message().await?)?;
            rest = self.script.pace;
        }
        Ok(())
    }
}
