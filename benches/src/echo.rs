//! A service that does as little as a service can.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::stubs::{Note, Nothing, echo_server};

type Notes = BoxStream<'static, Result<Note, Status>>;

/// The number of the one note that `Get` does not find.
pub(crate) const MISSING: u64 = 404;

#[derive(Default)]
pub(crate) struct Echo {
    /// Fails every other `Get`, so that each call from a lone caller is retried once.
    pub(crate) flaky: Option<AtomicBool>,
}

#[tonic::async_trait]
impl echo_server::Echo for Echo {
    type DownloadStream = Notes;
    type ChatStream = Streaming<Note>;

    async fn get(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        if self.flaky.as_ref().is_some_and(|failed| !failed.fetch_not(Ordering::Relaxed)) {
            return Err(Status::unavailable("busy"));
        }
        if request.get_ref().number == MISSING {
            return Err(Status::not_found("no such note"));
        }
        Ok(Response::new(request.into_inner()))
    }

    async fn put(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn download(&self, request: Request<Note>) -> Result<Response<Notes>, Status> {
        let note = request.into_inner();
        let count = note.number as usize;
        Ok(Response::new(stream::repeat(note).take(count).map(Ok).boxed()))
    }

    async fn chat(
        &self,
        request: Request<Streaming<Note>>,
    ) -> Result<Response<Streaming<Note>>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn upload(&self, _: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        Err(Status::unimplemented("no benchmark uploads"))
    }

    async fn tell(&self, _: Request<Note>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}
