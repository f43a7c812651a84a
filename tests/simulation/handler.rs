//! The server's half of a script.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use retune_tests::echo::echo_server::Echo;
use retune_tests::echo::{Note, Nothing};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use crate::ledger::{Ledger, Run, call_id};
use crate::script::Script;

/// How a server's application goes wrong.
#[derive(Clone, Copy, Debug)]
pub enum Sickness {
    Fails,
    Hangs,
}

#[derive(Clone)]
pub struct Handler {
    pub server: usize,
    pub ledger: Ledger,
    pub sickness: Arc<Mutex<Option<Sickness>>>,
}

/// A run, which ends when this is dropped.
struct Running {
    ledger: Ledger,
    id: usize,
    index: usize,
    script: Script,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.ledger.entries().calls[self.id].runs[self.index].ended = Some(self.ledger.now());
    }
}

impl Running {
    /// Tells the ledger too, since a call that has ended would not carry the status back.
    fn check(&self, index: u32, note: Option<Note>) -> Result<(), Status> {
        let checked = self.script.check(self.id, index, note);
        let what = || format!("the handler of call {} misread its message {index}", self.id);
        self.ledger.require(checked.is_ok(), what);
        checked
    }

    fn into_replies(self) -> Notes {
        let indices = stream::iter(0..self.script.messages);
        let note = move |index| {
            let Self { id, script, .. } = &self;
            Ok(script.note(*id, index))
        };
        indices.map(note).boxed()
    }
}

impl Handler {
    async fn begin(&self, metadata: &MetadataMap) -> Result<Running, Status> {
        let (ledger, id) = (self.ledger.clone(), call_id(metadata));
        let (index, script) = {
            let call = &mut ledger.entries().calls[id];
            call.runs.push(Run { server: self.server, started: ledger.now(), ended: None });
            (call.runs.len() - 1, call.script)
        };
        let running = Running { ledger, id, index, script };
        let sickness = *self.sickness.lock().unwrap();
        match (sickness, script.reception.refusal) {
            _ if script.reception.hangs_on == Some(self.server) => pending().await,
            (Some(Sickness::Hangs), _) => pending().await,
            (Some(Sickness::Fails), _) => return Err(Status::unavailable("sick")),
            (None, Some(code)) => return Err(Status::new(code, "busy")),
            (None, None) => rest(script.work).await,
        }
        Ok(running)
    }

    async fn echo(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let running = self.begin(request.metadata()).await?;
        running.check(0, Some(request.into_inner()))?;
        Ok(Response::new(running.script.note(running.id, 0)))
    }
}

async fn rest(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

type Notes = BoxStream<'static, Result<Note, Status>>;

#[tonic::async_trait]
impl Echo for Handler {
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
        let (metadata, _, mut notes) = request.into_parts();
        let running = self.begin(&metadata).await?;
        for index in 0..running.script.messages {
            running.check(index, notes.message().await?)?;
            rest(running.script.pace).await;
        }
        running.check(running.script.messages, notes.message().await?)?;
        Ok(Response::new(running.script.note(running.id, 0)))
    }

    async fn download(&self, request: Request<Note>) -> Result<Response<Notes>, Status> {
        Ok(Response::new(self.begin(request.metadata()).await?.into_replies()))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Notes>, Status> {
        let (metadata, _, notes) = request.into_parts();
        let running = self.begin(&metadata).await?;
        if running.script.ends_early {
            return Ok(Response::new(running.into_replies()));
        }
        let echo = move |(index, note): (usize, Result<Note, Status>)| {
            running.check(index as u32, Some(note?))?;
            Ok(running.script.note(running.id, index as u32))
        };
        Ok(Response::new(notes.enumerate().map(echo).boxed()))
    }
}
