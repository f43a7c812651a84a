//! An echo service that records each arrival, and fails or waits when told to.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use crate::echo::echo_server::Echo;
use crate::echo::{Note, Nothing};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::Checkpoint;

/// A note with this text makes its call wait at [`Service::hold`] before it ends. A stream has
/// sent its messages by then.
pub const HOLD: &str = "hold";

/// One request that reached a handler.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// Its place among this service's arrivals, from 1.
    pub number: usize,
    /// When it came.
    pub at: Instant,
    /// Its metadata.
    pub metadata: MetadataMap,
    /// What `Request::remote_addr` gave.
    pub remote_addr: Option<SocketAddr>,
}

impl Arrival {
    /// One value of its metadata.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.metadata.get(name).map(|value| value.to_str().unwrap())
    }
}

type Script = Arc<dyn Fn(&Arrival) -> Result<(), Status> + Send + Sync>;

/// `Get`, `Put` and `Chat` echo. `Upload` returns its last note with the count as `number`, and
/// `Download` repeats its note `number` times, at least once. Clones share their state.
#[derive(Clone, Default)]
pub struct Service {
    /// Where calls with the text [`HOLD`] wait.
    pub hold: Checkpoint,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    script: Arc<Mutex<Option<Script>>>,
    running: Arc<()>,
}

impl Service {
    /// Runs `script` first in every handler from now on. An error fails the call.
    pub fn script(&self, script: impl Fn(&Arrival) -> Result<(), Status> + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Some(Arc::new(script));
    }

    /// Fails every call from now on with `status`.
    pub fn fail_with(&self, status: Status) {
        self.script(move |_| Err(status.clone()));
    }

    /// Every arrival so far.
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    /// Every arrival so far, after which the count starts again.
    pub fn take_arrivals(&self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals.lock().unwrap())
    }

    /// Handlers and response streams that have not been dropped.
    pub fn running(&self) -> usize {
        Arc::weak_count(&self.running)
    }

    /// Returns a guard that counts as running.
    fn arrive<T>(&self, request: &Request<T>) -> Result<impl Send + use<T>, Status> {
        let arrival = {
            let mut arrivals = self.arrivals.lock().unwrap();
            let (metadata, remote_addr) = (request.metadata().clone(), request.remote_addr());
            let arrival =
                Arrival { number: arrivals.len() + 1, at: Instant::now(), metadata, remote_addr };
            arrivals.push(arrival.clone());
            arrival
        };
        let script = self.script.lock().unwrap().clone();
        script.map_or(Ok(()), |script| script(&arrival))?;
        Ok(Arc::downgrade(&self.running))
    }

    async fn echo(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let _running = self.arrive(&request)?;
        if request.get_ref().text == HOLD {
            self.hold.pass().await;
        }
        Ok(Response::new(request.into_inner()))
    }

    /// Streams `notes`, and waits at the end if the last says so.
    fn stream(&self, notes: Notes, running: impl Send + 'static) -> Response<Notes> {
        let state = (notes, false, self.hold.clone(), running);
        let notes = stream::try_unfold(state, |(mut notes, holds, hold, running)| async move {
            let Some(note) = notes.try_next().await? else {
                if holds {
                    hold.pass().await;
                }
                return Ok(None);
            };
            let holds = note.text == HOLD;
            Ok(Some((note, (notes, holds, hold, running))))
        });
        Response::new(notes.boxed())
    }
}

type Notes = BoxStream<'static, Result<Note, Status>>;

#[tonic::async_trait]
impl Echo for Service {
    type DownloadStream = Notes;
    type ChatStream = Notes;

    async fn get(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        self.echo(request).await
    }

    async fn put(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        self.echo(request).await
    }

    async fn tell(&self, request: Request<Note>) -> Result<Response<Nothing>, Status> {
        Ok(self.echo(request).await?.map(|_| Nothing {}))
    }

    async fn upload(&self, request: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        let running = self.arrive(&request)?;
        let notes = self.stream(request.into_inner().boxed(), running).into_inner();
        let count = |last: Note, note| async move { Ok(Note { number: last.number + 1, ..note }) };
        notes.try_fold(Note::default(), count).await.map(Response::new)
    }

    async fn download(&self, request: Request<Note>) -> Result<Response<Notes>, Status> {
        let running = self.arrive(&request)?;
        let note = request.into_inner();
        let count = note.number.max(1) as usize;
        Ok(self.stream(stream::repeat(Ok(note)).take(count).boxed(), running))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Notes>, Status> {
        let running = self.arrive(&request)?;
        Ok(self.stream(request.into_inner().boxed(), running))
    }
}
