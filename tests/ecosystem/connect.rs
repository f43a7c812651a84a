//! connectrpc's generated clients and services, over a channel and a server.

#![allow(refining_impl_trait, reason = "connectrpc's handlers are written this way")]

use std::future::pending;
use std::sync::Arc;

use connectrpc::client::{CallOptions, ClientConfig, ServiceTransport};
use connectrpc::{
    ConnectError, ConnectRpcService, ErrorCode, InboundStream, Protocol, RequestContext, Response,
    Router, ServiceRequest, ServiceResult, ServiceStream, stream_iter,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use retune::{Channel, HedgeOptions, HttpChannel, Methods, Retry, Server, Shape};
use retune_tests::echo::DESCRIPTORS;
use retune_tests::{HOLD, Journal, Rig, SHAPES, call, millis, secs, until};
use tokio::sync::mpsc;

use self::generated::echo::{Echo, EchoClient, Note, Nothing};

#[allow(missing_docs, unused, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/connect/mod.rs"));
}

/// A unary call with this text fails on its first attempt.
const FLAKY: &str = "flaky";
/// A unary call with this text never answers its first attempt.
const SLOW: &str = "slow";

/// Answers as the tonic service of the other tests does.
struct Parrot {
    /// For each upload, whether a task that outlives the handler saw it end cleanly.
    uploads: mpsc::UnboundedSender<bool>,
}

async fn answer(context: RequestContext, note: Note) -> ServiceResult<Note> {
    let is_first = context.header("grpc-previous-rpc-attempts").is_none();
    match note.text.as_str() {
        FLAKY if is_first => return Err(ConnectError::unavailable("try again")),
        SLOW if is_first => pending().await,
        _ => {}
    }
    let mut response = Response::new(note).with_trailer("x-cost", "7");
    if let Some(tenant) = context.header("x-tenant") {
        response = response.with_header("x-tenant", tenant.clone());
    }
    Ok(response)
}

impl Echo for Parrot {
    async fn get(&self, cx: RequestContext, note: ServiceRequest<'_, Note>) -> ServiceResult<Note> {
        answer(cx, note.to_owned_message()).await
    }

    async fn put(&self, cx: RequestContext, note: ServiceRequest<'_, Note>) -> ServiceResult<Note> {
        answer(cx, note.to_owned_message()).await
    }

    async fn tell(&self, _: RequestContext, _: ServiceRequest<'_, Note>) -> ServiceResult<Nothing> {
        Response::ok(Nothing::default())
    }

    async fn upload(&self, _: RequestContext, notes: InboundStream<Note>) -> ServiceResult<Note> {
        let uploads = self.uploads.clone();
        let reading = tokio::spawn(async move {
            let notes: Result<Vec<_>, _> = notes.try_collect().await;
            _ = uploads.send(notes.is_ok());
            notes
        });
        let notes = reading.await.unwrap()?;
        let last = notes.last().map(|note| note.to_owned_message()).unwrap_or_default();
        Response::ok(Note { number: notes.len() as u64, ..last })
    }

    async fn download(
        &self,
        _: RequestContext,
        note: ServiceRequest<'_, Note>,
    ) -> ServiceResult<ServiceStream<Note>> {
        let note = note.to_owned_message();
        let count = note.number.max(1) as usize;
        Response::stream_ok(stream::repeat(note).take(count).map(Ok))
    }

    async fn chat(
        &self,
        _: RequestContext,
        notes: InboundStream<Note>,
    ) -> ServiceResult<ServiceStream<Note>> {
        Response::stream_ok(notes.map_ok(|note| note.to_owned_message()))
    }
}

/// A server of [`Parrot`] and a channel to it, in memory.
fn parrot() -> Result<(Server, Channel, mpsc::UnboundedReceiver<bool>), retune::Error> {
    let ((target, listener), (uploads, ended)) =
        (retune::memory::pair(), mpsc::unbounded_channel());
    let service = Parrot { uploads };
    let router = Router::new().add_service(Arc::new(service));
    let server = Server::builder()
        .methods(Methods::from_descriptors(DESCRIPTORS)?)
        .add_routes(ConnectRpcService::new(router))
        .serve(listener)?;
    let channel = Channel::builder(target).methods(Methods::from_descriptors(DESCRIPTORS)?);
    Ok((server, channel.build()?, ended))
}

fn client(channel: &Channel) -> EchoClient<ServiceTransport<HttpChannel>> {
    let config = ClientConfig::new(http::Uri::from_static("http://unused"));
    let config = config.with_protocol(Protocol::Grpc);
    EchoClient::new(ServiceTransport::new(channel.to_http()), config)
}

fn note(text: &str) -> Note {
    Note { text: text.to_owned(), ..Note::default() }
}

async fn check_each_shape(channel: &Channel) {
    let client = client(channel);
    let large = Note { payload: vec![7; 3 << 20], ..note("large") };
    assert!(client.get(large.clone()).await.unwrap().into_owned() == large);

    let last = client.upload(stream_iter(["a", "b", "c"].map(note))).await.unwrap().into_owned();
    assert_eq!(last, Note { number: 3, ..note("c") });

    let mut download = client.download(Note { number: 3, ..note("again") }).await.unwrap();
    for _ in 0..3 {
        assert_eq!(download.message().await.unwrap().unwrap().view().text, "again");
    }
    assert!(download.message().await.unwrap().is_none());

    let mut chat = client.chat().await.unwrap();
    for text in ["ping", "pong"] {
        chat.send(note(text)).await.unwrap();
        assert_eq!(chat.message().await.unwrap().unwrap().view().text, text);
    }
    chat.close_send();
    assert!(chat.message().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn each_shape_works_with_the_empty_policy_and_under_interceptors() {
    let (server, channel, _) = parrot().unwrap();
    check_each_shape(&channel).await;

    let journal = Journal::default();
    channel.control().set_interceptors(journal.chain("c")).unwrap();
    server.control().set_interceptors(journal.chain("s")).unwrap();
    check_each_shape(&channel).await;
    until(|| channel.control().in_flight() + server.control().in_flight() == 0).await;
    let mut entries: Vec<_> = journal.take().split(' ').map(str::to_owned).collect();
    entries.sort();
    assert_eq!(entries, ["c", "c:Ok", "s", "s:Ok"].map(|entry| [entry; 4]).concat());
}

#[tokio::test(start_paused = true)]
async fn its_client_calls_a_tonic_service() {
    let rig = Rig::new();
    check_each_shape(&rig.channel).await;
    client(&rig.channel).tell(note("one way")).await.unwrap();
    until(|| rig.service.arrivals().len() == 5).await;
}

#[tokio::test(start_paused = true)]
async fn a_tonic_client_calls_its_service() {
    let (_server, channel, _) = parrot().unwrap();
    for shape in SHAPES {
        let replies = call(channel.clone(), shape, retune_tests::note("hello")).await.unwrap();
        let texts: Vec<_> = replies.iter().map(|reply| reply.text.as_str()).collect();
        assert_eq!(texts, if shape == Shape::OneWay { vec![] } else { vec!["hello"] });
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_idempotent_method_is_retried_or_hedged() {
    let (_server, channel, _) = parrot().unwrap();
    let client = client(&channel);
    assert_eq!(client.get(note(FLAKY)).await.unwrap_err().code, ErrorCode::Unavailable);

    channel.control().set_retry(Retry::BuiltIn(Default::default())).unwrap();
    assert_eq!(client.get(note(FLAKY)).await.unwrap().into_owned(), note(FLAKY));
    let error = client.put(note(FLAKY)).await.unwrap_err();
    assert_eq!((error.code, error.message.as_deref()), (ErrorCode::Unavailable, Some("try again")));

    channel.control().set_retry(Retry::Hedged(HedgeOptions::default())).unwrap();
    assert_eq!(client.get(note(SLOW)).await.unwrap().into_owned(), note(SLOW));
}

#[tokio::test(start_paused = true)]
async fn metadata_goes_both_ways() {
    let (_server, channel, _) = parrot().unwrap();
    let options = CallOptions::default().with_header("x-tenant", "blue");
    let reply = client(&channel).get_with_options(note("hello"), options).await.unwrap();
    assert_eq!(reply.headers()["x-tenant"], "blue");
    assert_eq!(reply.trailers()["x-cost"], "7");
}

/// connectrpc would call any error of its transport UNAVAILABLE.
#[tokio::test(start_paused = true)]
async fn a_failure_of_the_channel_keeps_its_code() {
    let (_server, channel, _) = parrot().unwrap();
    channel.control().set_timeout(Some(millis(50))).unwrap();
    let error = client(&channel).get(note(SLOW)).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::DeadlineExceeded);
}

/// connectrpc would call any error of a response's body INTERNAL.
#[tokio::test(start_paused = true)]
async fn a_stream_that_the_channel_ends_keeps_its_code() {
    let rig = Rig::new();
    let mut download = client(&rig.channel).download(note(HOLD)).await.unwrap();
    download.message().await.unwrap().unwrap();
    rig.channel.stop(secs(1)).await;
    assert_eq!(download.message().await.unwrap_err().code, ErrorCode::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_upload_does_not_look_whole() {
    let (_server, channel, mut uploads) = parrot().unwrap();
    let client = client(&channel);
    let upload = client.upload(stream::iter([note("half")]).chain(stream::pending()));
    assert!(tokio::time::timeout(secs(1), upload).await.is_err());
    assert_eq!(uploads.recv().await, Some(false));
}

#[tokio::test(start_paused = true)]
async fn the_connect_protocol_is_refused() {
    let (_server, channel, _) = parrot().unwrap();
    let config = ClientConfig::new(http::Uri::from_static("http://unused"));
    let client = EchoClient::new(ServiceTransport::new(channel.to_http()), config);
    let error = client.get(note("hello")).await.unwrap_err();
    assert!(error.to_string().contains("415"), "{error}");
}
