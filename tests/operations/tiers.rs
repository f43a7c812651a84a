//! Services in a row, each of which calls the next and knows nothing of deadlines or metadata.

use std::future::ready;

use futures_util::stream::{self, BoxStream, StreamExt};
use retune::{Chain, Channel, Context, Server};
use retune_tests::echo::Nothing;
use retune_tests::echo::echo_server::Echo;
use retune_tests::{EchoClient, EchoServer, Note, Rig, methods};
use tonic::{Request, Response, Status, Streaming};

type Notes = BoxStream<'static, Result<Note, Status>>;

/// A server whose handlers call another, and a channel to it.
pub struct Tier {
    pub server: Server,
    pub channel: Channel,
}

impl Tier {
    pub fn above(next: &Channel, serving: Chain, calling: Chain) -> Self {
        let (target, listener) = retune::memory::pair();
        let relay = EchoServer::new(Relay(EchoClient::new(next.clone())));
        let server = Server::builder().interceptors(serving).add_service(relay);
        let channel = Channel::builder(target).methods(methods()).interceptors(calling);
        Self { server: server.serve(listener).unwrap(), channel: channel.build().unwrap() }
    }

    pub fn client(&self) -> EchoClient<Channel> {
        EchoClient::new(self.channel.clone())
    }
}

/// A tier with `serving` above a rig whose channel has `calling`.
pub fn two_tiers(serving: Chain, calling: Chain) -> (Tier, Rig) {
    let bottom = Rig::with(|server| server, |channel| channel.interceptors(calling));
    (Tier::above(&bottom.channel, serving, Chain::new()), bottom)
}

struct Relay(EchoClient<Channel>);

#[tonic::async_trait]
impl Echo for Relay {
    type DownloadStream = Notes;
    type ChatStream = Notes;

    async fn get(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        self.0.clone().get(request.into_inner()).await
    }

    /// Calls on from a task, in the way that the note names.
    async fn put(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let (mut next, mut onward) = (self.0.clone(), Request::new(Note::default()));
        let context = match &*request.get_ref().text {
            "scoped" => Context::current(),
            "without deadline" => Context::current().without_deadline(),
            "as an extension" => {
                onward
                    .extensions_mut()
                    .insert(request.extensions().get::<Context>().unwrap().clone());
                Context::default()
            }
            _ => return tokio::spawn(async move { next.get(onward).await }).await.unwrap(),
        };
        tokio::spawn(context.scope(async move { next.get(onward).await })).await.unwrap()
    }

    /// Makes a call for each message of its response, as that is read.
    async fn download(&self, request: Request<Note>) -> Result<Response<Notes>, Status> {
        let (next, note) = (self.0.clone(), request.into_inner());
        let replies = stream::iter(0..note.number).then(move |_| {
            let (mut next, note) = (next.clone(), note.clone());
            async move { Ok(next.get(note).await?.into_inner()) }
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Notes>, Status> {
        let notes = request.into_inner().filter_map(|note| ready(note.ok()));
        Ok(self.0.clone().chat(notes).await?.map(StreamExt::boxed))
    }

    async fn upload(&self, _: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        Err(Status::unimplemented("no test uploads"))
    }

    async fn tell(&self, _: Request<Note>) -> Result<Response<Nothing>, Status> {
        Err(Status::unimplemented("no test tells"))
    }
}
