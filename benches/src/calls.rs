//! The kinds of call that the gates and benchmarks make.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Streaming};

use crate::Client;
use crate::echo::MISSING;
use crate::stubs::Note;

/// How each call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calls {
    /// To the idempotent method.
    Get,
    /// To the idempotent method, with the caller's own timeout.
    GetWithin(Duration),
    /// As in production: with a timeout, a bearer token, and a trace that differs for each call.
    GetWithMetadata,
    /// To the method that is never retried.
    Put,
    /// To the idempotent method, whose handler fails with a code that is not retried.
    GetMissing,
    /// To the server stream, for this many messages.
    Download(u64),
    /// One message there and back, on a stream that stays open.
    PingPong,
}

static TOKEN: [u8; 400] = [b'T'; 400];
static PAYLOAD: [u8; 4_000_000] = [7; 4_000_000];

/// Makes calls of one kind, one after another.
pub struct Caller {
    client: Client,
    calls: Calls,
    payload: Bytes,
    token: MetadataValue<tonic::metadata::Ascii>,
    traces: fastrand::Rng,
    chat: Option<(mpsc::Sender<Note>, Streaming<Note>)>,
}

impl Caller {
    /// Each message has a payload of this many bytes.
    pub fn new(client: Client, calls: Calls, bytes: usize, seed: u64) -> Self {
        let (payload, token) =
            (Bytes::from_static(&PAYLOAD[..bytes]), TOKEN[..].try_into().unwrap());
        Self { client, calls, payload, token, traces: fastrand::Rng::with_seed(seed), chat: None }
    }

    /// Makes one call, which must end as its kind should.
    pub async fn call(&mut self) {
        let note = |number| Note { payload: self.payload.clone(), number, ..Note::default() };
        let reply = match self.calls {
            Calls::Get => self.client.get(Request::new(note(0))).await,
            Calls::GetWithin(timeout) => self.client.get(within(timeout, note(0))).await,
            Calls::GetWithMetadata => {
                let mut request = within(Duration::from_secs(10), note(0));
                let trace =
                    format!("00-{:032x}-{:016x}-01", self.traces.u128(..), self.traces.u64(..));
                request.metadata_mut().insert("authorization", self.token.clone());
                request.metadata_mut().insert("traceparent", trace.try_into().unwrap());
                self.client.get(request).await
            }
            Calls::Put => self.client.put(Request::new(note(0))).await,
            Calls::GetMissing => {
                let reply = self.client.get(Request::new(note(MISSING))).await;
                return assert_eq!(reply.unwrap_err().code(), Code::NotFound);
            }
            Calls::Download(count) => {
                return assert_eq!(self.client.download(note(count)).await.unwrap(), count);
            }
            Calls::PingPong => {
                let ping = note(0);
                if self.chat.is_none() {
                    let (pings, notes) = mpsc::channel(1);
                    self.chat = Some((pings, self.client.chat(notes.into()).await.unwrap()));
                }
                let (pings, pongs) = self.chat.as_mut().unwrap();
                pings.send(ping).await.unwrap();
                pongs.message().await.map(Option::unwrap)
            }
        };
        assert_eq!(reply.unwrap().payload.len(), self.payload.len());
    }
}

fn within(timeout: Duration, note: Note) -> Request<Note> {
    let mut request = Request::new(note);
    request.set_timeout(timeout);
    request
}
