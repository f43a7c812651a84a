//! One type for the generated stub, whatever it runs over.

use futures_util::TryStreamExt;
use retune::Channel;
use retune::internals::WithoutPolicy;
use retune::layer::ClientService;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status, Streaming};

use crate::hand_built::{Chained, Retrying};
use crate::stubs::Note;
use crate::stubs::echo_client::EchoClient;

type Pass = fn(Request<()>) -> Result<Request<()>, Status>;

/// A generated stub over any stack's channel.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Client {
    Tonic(EchoClient<tonic::transport::Channel>),
    InterceptedTonic(EchoClient<InterceptedService<tonic::transport::Channel, Pass>>),
    HandBuilt(EchoClient<Chained<Retrying>>),
    Layered(EchoClient<ClientService<tonic::transport::Channel>>),
    Retune(EchoClient<Channel>),
    Reference(EchoClient<WithoutPolicy>),
}

macro_rules! with_stub {
    ($client:expr, |$stub:ident| $body:expr) => {
        match $client {
            Client::Tonic($stub) => $body,
            Client::InterceptedTonic($stub) => $body,
            Client::HandBuilt($stub) => $body,
            Client::Layered($stub) => $body,
            Client::Retune($stub) => $body,
            Client::Reference($stub) => $body,
        }
    };
}

impl Client {
    /// The idempotent unary method.
    pub async fn get(&mut self, request: Request<Note>) -> Result<Note, Status> {
        Ok(with_stub!(self, |stub| stub.get(request).await)?.into_inner())
    }

    /// The unary method that is never retried.
    pub async fn put(&mut self, request: Request<Note>) -> Result<Note, Status> {
        Ok(with_stub!(self, |stub| stub.put(request).await)?.into_inner())
    }

    /// Reads `note.number` copies of `note`, and returns how many came.
    pub async fn download(&mut self, note: Note) -> Result<u64, Status> {
        let notes = with_stub!(self, |stub| stub.download(note).await)?.into_inner();
        notes.try_fold(0, |count, _| async move { Ok(count + 1) }).await
    }

    /// Opens a stream that echoes `notes`.
    pub async fn chat(&mut self, notes: ReceiverStream<Note>) -> Result<Streaming<Note>, Status> {
        Ok(with_stub!(self, |stub| stub.chat(notes).await)?.into_inner())
    }
}
