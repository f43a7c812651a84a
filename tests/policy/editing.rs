//! What an interceptor can see and change.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use prost::Message;
use retune::{Chain, Interceptor, Shape};
use retune_tests::{
    GET, Journal, Note, Rig, SHAPES, Side, call, idle, intercept, note, on_both_sides, secs,
};
use tokio::time::Instant;
use tonic::{Code, Status};

use crate::with_timeout;

on_both_sides!(
    an_interceptor_sees_the_method_deadline_and_generation,
    it_edits_metadata_headers_and_trailers,
    header_callbacks_run_on_a_status_that_came_without_headers,
    it_observes_each_encoded_message_whole,
    a_rejection_skips_the_rest,
    a_short_circuit_answers_any_shape,
    it_can_replace_a_status,
    a_late_rejection_withholds_a_single_reply,
    a_late_rejection_of_other_methods_replaces_only_the_status,
    rejecting_with_ok_is_an_internal_error,
    messages_flow_under_a_chain_with_back_pressure,
);

fn install(rig: &Rig, side: Side, interceptor: impl Interceptor) {
    rig.set_interceptors(side, Chain::new().with(interceptor)).unwrap();
}

/// Installs `[A, middle, B]`.
fn install_between(rig: &Rig, side: Side, middle: impl Interceptor) {
    let chain = rig.journal.chain("A").with(middle).with(rig.journal.step("B"));
    rig.set_interceptors(side, chain).unwrap();
}

fn reject_late() -> impl Interceptor {
    intercept(|call, next| {
        Box::pin(async move {
            next.run(call).await?;
            tokio::task::yield_now().await;
            Err(Status::permission_denied("on second thought"))
        })
    })
}

async fn an_interceptor_sees_the_method_deadline_and_generation(side: Side) {
    let rig = Rig::new();
    rig.channel.connect().await.unwrap();
    let seen = Arc::new(Mutex::new(None));
    let slot = Arc::clone(&seen);
    let look = intercept(move |call, next| {
        let method = call.method();
        let method = (method.path().to_owned(), method.shape(), method.is_idempotent());
        *slot.lock().unwrap() = Some((method, call.deadline(), call.generation()));
        Box::pin(next.run(call))
    });
    install(&rig, side, look);
    let deadline = Instant::now() + secs(3);
    rig.client().get(with_timeout("hello", secs(3))).await.unwrap();
    let method = (GET.to_owned(), Some(Shape::Unary), true);
    assert_eq!(seen.lock().unwrap().take(), Some((method, Some(deadline), 2)));
}

#[tokio::test]
async fn a_server_interceptor_sees_the_peer_and_passes_extensions_inward() {
    #[derive(Clone)]
    struct Peer(std::net::SocketAddr);

    let journal = Journal::default();
    let outer = intercept(|mut call, next| {
        let peer = Peer(call.peer().unwrap());
        call.extensions_mut().insert(peer);
        Box::pin(next.run(call))
    });
    let inner = intercept({
        let journal = journal.clone();
        move |call, next| {
            journal.write(call.extensions().get::<Peer>().unwrap().0.to_string());
            Box::pin(next.run(call))
        }
    });
    let chain = Chain::new().with(outer).with(inner);
    let rig = Rig::over_tcp(|server| server.interceptors(chain), |channel| channel).await;
    rig.get().await.unwrap();
    assert_eq!(journal.take(), rig.service.arrivals()[0].remote_addr.unwrap().to_string());
}

fn stamp(name: &'static str) -> impl Interceptor {
    intercept(move |mut call, next| {
        call.metadata_mut().append("x-request", name.parse().unwrap());
        call.on_response_headers(move |headers| {
            _ = headers.append("x-header", name.parse().unwrap())
        });
        Box::pin(async move {
            let mut completed = next.run(call).await?;
            completed.trailers_mut().append("x-trailer", name.parse().unwrap());
            Ok(completed)
        })
    })
}

fn values<'a>(metadata: &'a tonic::metadata::MetadataMap, name: &str) -> Vec<&'a str> {
    metadata.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}

async fn it_edits_metadata_headers_and_trailers(side: Side) {
    let rig = Rig::new();
    rig.set_interceptors(side, Chain::new().with(stamp("outer")).with(stamp("inner"))).unwrap();
    let (headers, mut replies, _) =
        rig.client().download(note("hello")).await.unwrap().into_parts();
    assert_eq!(values(&rig.service.arrivals()[0].metadata, "x-request"), ["outer", "inner"]);
    assert_eq!(values(&headers, "x-header"), ["inner", "outer"]);
    let trailers = replies.trailers().await.unwrap().unwrap();
    assert_eq!(values(&trailers, "x-trailer"), ["inner", "outer"]);
}

async fn header_callbacks_run_on_a_status_that_came_without_headers(side: Side) {
    let rig = Rig::new();
    install(&rig, side, stamp("only"));
    rig.service.fail_with(Status::not_found("no"));
    assert_eq!(values(rig.get().await.unwrap_err().metadata(), "x-header"), ["only"]);
}

async fn it_observes_each_encoded_message_whole(side: Side) {
    let rig = Rig::new();
    let seen = [(); 2].map(|()| Arc::new(Mutex::new(Vec::new())));
    let lists = seen.clone();
    let observe = intercept(move |mut call, next| {
        let [requests, responses] = lists.clone().map(|list| {
            move |message: retune::Message<'_>| {
                assert!(!message.is_compressed());
                list.lock().unwrap().push(Note::decode(message.bytes()).unwrap());
            }
        });
        call.on_request_message(requests);
        call.on_response_message(responses);
        Box::pin(next.run(call))
    });
    install(&rig, side, observe);

    // Several to a frame, an empty one, and one that spans frames.
    let large = Note { payload: vec![7; 300_000], ..Note::default() };
    let notes = vec![note("a"), Note::default(), note("b"), large, note("c")];
    let replies = rig.client().chat(stream::iter(notes.clone())).await.unwrap().into_inner();
    assert_eq!(replies.count().await, notes.len());
    assert!(seen.iter().all(|list| *list.lock().unwrap() == notes));
}

async fn a_rejection_skips_the_rest(side: Side) {
    let rig = Rig::new();
    let reject = intercept(|_, _| Box::pin(async { Err(Status::unauthenticated("who?\r\n")) }));
    install_between(&rig, side, reject);
    let status = rig.get().await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unauthenticated, "who?\r\n"));
    assert_eq!(rig.journal.take(), "A A:Unauthenticated");
    assert!(rig.service.arrivals().is_empty());
}

async fn a_short_circuit_answers_any_shape(side: Side) {
    let rig = Rig::new();
    let cache = intercept(|call, next| Box::pin(next.reply(call, note("cached").encode_to_vec())));
    install_between(&rig, side, cache);
    for shape in SHAPES {
        let replies = call(rig.channel.clone(), shape, note("hello")).await.unwrap();
        assert!(shape == Shape::OneWay || replies == [note("cached")], "{shape:?}: {replies:?}");
        rig.journal.expect("A A:Ok").await;
    }
    assert!(rig.service.arrivals().is_empty());
}

async fn it_can_replace_a_status(side: Side) {
    let rig = Rig::new();
    let hide = intercept(|call, next| {
        Box::pin(async move { next.run(call).await.map_err(|_| Status::not_found("hidden")) })
    });
    install_between(&rig, side, hide);
    rig.service.fail_with(Status::permission_denied("secret"));
    assert_eq!(rig.get().await.unwrap_err().message(), "hidden");
    assert_eq!(rig.journal.take(), "A B B:PermissionDenied A:NotFound");
}

/// The messages that reach a stub, and its final code. Calling a unary method as a stream shows
/// a message that the unary stub would hide behind the error.
async fn as_a_stream(rig: &Rig, path: &'static str) -> (usize, Code) {
    let mut stub = tonic::client::Grpc::new(rig.channel.clone());
    stub.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<Note, Note>::default();
    let request = tonic::Request::new(note("secret"));
    let replies = match stub.server_streaming(request, path.parse().unwrap(), codec).await {
        Ok(response) => response.into_inner().collect().await,
        Err(status) => vec![Err(status)],
    };
    let code = replies.last().unwrap().as_ref().map_or_else(Status::code, |_| Code::Ok);
    (replies.iter().flatten().count(), code)
}

async fn a_late_rejection_withholds_a_single_reply(side: Side) {
    let rig = Rig::new();
    install(&rig, side, reject_late());
    for path in [GET, "/echo.Echo/Upload"] {
        assert_eq!(as_a_stream(&rig, path).await, (0, Code::PermissionDenied), "{path}");
    }
}

async fn a_late_rejection_of_other_methods_replaces_only_the_status(side: Side) {
    for (rig, path) in [(Rig::new(), "/echo.Echo/Download"), (Rig::undeclared(), GET)] {
        install(&rig, side, reject_late());
        assert_eq!(as_a_stream(&rig, path).await, (1, Code::PermissionDenied), "{path}");
    }
}

async fn rejecting_with_ok_is_an_internal_error(side: Side) {
    let rig = Rig::new();
    install(&rig, side, intercept(|_, _| Box::pin(async { Err(Status::ok("trust me")) })));
    assert_eq!(rig.get().await.unwrap_err().code(), Code::Internal);
}

async fn messages_flow_under_a_chain_with_back_pressure(side: Side) {
    let (rig, passed) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&passed);
    let count = intercept(move |mut call, next| {
        let counter = Arc::clone(&counter);
        call.on_response_message(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        Box::pin(next.run(call))
    });
    install(&rig, side, count);
    let request = Note { payload: vec![0; 64 << 10], number: 200, ..Note::default() };
    let replies = rig.client().download(request).await.unwrap().into_inner();

    idle().await;
    // The stream's window of 1 MiB holds 16 of them.
    assert!(passed.load(Ordering::Relaxed) < 32);
    assert_eq!(replies.map(Result::unwrap).count().await, 200);
    assert_eq!(passed.load(Ordering::Relaxed), 200);
}
