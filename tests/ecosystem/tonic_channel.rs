//! tonic's own channel, through a Retune channel. All of it runs in memory, on a runtime that has
//! no I/O driver and so can have no socket.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use retune::{Chain, Http2, Retry, from_fn};
use retune_tests::{EchoClient, HOLD, Note, Rig, Side, idle, millis, note, secs, until};
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Request, Status};

fn without_sockets(test: impl Future<Output = ()>) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { timeout(secs(3600), test).await.expect("the test hung") });
}

fn client(rig: &Rig) -> EchoClient<tonic::transport::Channel> {
    EchoClient::new(rig.channel.to_tonic())
}

#[test]
fn each_shape_gets_through() {
    without_sockets(async {
        let rig = Rig::new();
        let mut client = client(&rig);
        assert_eq!(client.get(note("hello")).await.unwrap().into_inner(), note("hello"));

        let last = client.upload(stream::iter(["a", "b"].map(note))).await.unwrap().into_inner();
        assert_eq!(last, Note { number: 2, ..note("b") });

        let wanted = Note { number: 3, ..note("again") };
        let download = client.download(wanted.clone()).await.unwrap().into_inner();
        assert_eq!(download.try_collect::<Vec<_>>().await.unwrap(), vec![wanted; 3]);

        let (sender, notes) = mpsc::unbounded_channel();
        let mut chat = client.chat(UnboundedReceiverStream::new(notes)).await.unwrap().into_inner();
        for text in ["ping", "pong"] {
            sender.send(note(text)).unwrap();
            assert_eq!(chat.message().await.unwrap(), Some(note(text)));
        }
        drop(sender);
        assert_eq!(chat.message().await.unwrap(), None);

        client.tell(note(HOLD)).await.unwrap();
        rig.service.hold.reached().await;
    });
}

#[test]
fn a_status_keeps_its_details_and_metadata() {
    without_sockets(async {
        let rig = Rig::new();
        let mut metadata = MetadataMap::new();
        metadata.insert("x-reason", "sold out".parse().unwrap());
        let details = vec![0, 255].into();
        let sent = Status::with_details_and_metadata(Code::NotFound, "50% é", details, metadata);
        rig.service.fail_with(sent.clone());
        let status = client(&rig).get(note("hello")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (sent.code(), sent.message()));
        assert_eq!(status.details(), sent.details());
        assert_eq!(status.metadata().get("x-reason").unwrap(), "sold out");
    });
}

#[test]
fn metadata_is_limited_only_by_the_real_connection() {
    without_sockets(async {
        let http2 = Http2 { max_header_list_size: 128 << 10, ..Http2::default() };
        let rig = Rig::with(|server| server.http2(http2), |channel| channel.http2(http2));
        rig.service.script(|arrival| {
            let mut status = Status::aborted("see the metadata");
            status
                .metadata_mut()
                .insert_bin("x-bin", arrival.metadata.get_bin("x-bin").unwrap().clone());
            Err(status)
        });
        let value = MetadataValue::from_bytes(&[200; 48 << 10]);
        let mut request = Request::new(note("hello"));
        request.metadata_mut().insert_bin("x-bin", value.clone());
        let status = client(&rig).get(request).await.unwrap_err();
        assert!(status.metadata().get_bin("x-bin") == Some(&value), "{}", status.message());
    });
}

#[test]
fn the_channels_policy_applies_as_it_changes() {
    without_sockets(async {
        let rig = Rig::new();
        let (mut client, control) = (client(&rig), rig.channel.control());
        rig.service.script(|arrival| match arrival.header("grpc-previous-rpc-attempts") {
            None => Err(Status::unavailable("try again")),
            Some(_) => Ok(()),
        });
        // A message of many frames must be retried too.
        let large = Note { payload: vec![7; 2 << 20], ..note("large") };
        assert_eq!(client.get(large.clone()).await.unwrap_err().code(), Code::Unavailable);
        control.set_retry(Retry::BuiltIn(Default::default())).unwrap();
        assert!(client.get(large.clone()).await.unwrap().into_inner() == large);

        control.set_timeout(Some(millis(500))).unwrap();
        assert_eq!(client.get(note(HOLD)).await.unwrap_err().code(), Code::DeadlineExceeded);

        let deny = from_fn("deny", |_, _| Box::pin(async { Err(Status::permission_denied("no")) }));
        control.set_interceptors(Chain::new().with(deny)).unwrap();
        assert_eq!(client.get(note("hello")).await.unwrap_err().code(), Code::PermissionDenied);
    });
}

#[test]
fn a_calls_own_deadline_reaches_the_server_and_ends_the_call() {
    without_sockets(async {
        let rig = Rig::new();
        let held = || {
            let mut request = Request::new(note(HOLD));
            request.set_timeout(secs(2));
            request
        };
        let start = Instant::now();
        let status = client(&rig).get(held()).await.unwrap_err();
        // tonic's channel has a timer of its own, which says CANCELLED.
        assert!(matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled), "{status}");
        assert!((millis(1900)..millis(2100)).contains(&start.elapsed()));
        assert!(rig.service.arrivals()[0].header("grpc-timeout").is_some());

        let mut download = client(&rig).download(held()).await.unwrap().into_inner();
        download.message().await.unwrap().unwrap();
        assert_eq!(download.message().await.unwrap_err().code(), Code::DeadlineExceeded);
        rig.drained().await;
    });
}

#[test]
fn a_dropped_call_is_cancelled_at_the_server() {
    without_sockets(async {
        let rig = Rig::new();
        let mut client = client(&rig);
        assert!(timeout(secs(1), client.get(note(HOLD))).await.is_err());
        rig.drained().await;

        let mut download = client.download(note(HOLD)).await.unwrap().into_inner();
        download.message().await.unwrap().unwrap();
        assert_eq!(rig.service.running(), 1);
        drop(download);
        rig.drained().await;

        let half = stream::iter([note("half")]).chain(stream::pending());
        assert!(timeout(secs(1), client.upload(half)).await.is_err());
        rig.drained().await;
        assert_eq!(rig.service.arrivals().len(), 3);
    });
}

#[test]
fn a_stop_ends_streams_and_refuses_calls() {
    without_sockets(async {
        let rig = Rig::new();
        let mut client = client(&rig);
        let mut download = client.download(note(HOLD)).await.unwrap().into_inner();
        download.message().await.unwrap().unwrap();
        rig.stop(Side::Client, secs(1)).await;
        assert_eq!(download.message().await.unwrap_err().code(), Code::Unavailable);
        assert_eq!(client.get(note("hello")).await.unwrap_err().code(), Code::Unavailable);
    });
}

#[test]
fn a_message_larger_than_any_window_gets_through_beside_unread_streams() {
    without_sockets(async {
        let service = retune_tests::EchoServer::new(retune_tests::Service::default());
        let (target, listener) = retune::memory::pair();
        let builder = retune::Server::builder();
        let _server =
            builder.add_service(service.max_decoding_message_size(32 << 20)).serve(listener);
        let channel = retune::Channel::builder(target).build().unwrap().to_tonic();
        let mut client = EchoClient::new(channel).max_decoding_message_size(32 << 20);

        let endless = Note { payload: vec![7; 64 << 10], number: u64::from(u32::MAX), ..note("") };
        let downloads = (0..8).map(|_| {
            let (mut client, endless) = (client.clone(), endless.clone());
            async move { client.download(endless).await }
        });
        let _unread = try_join_all(downloads).await.unwrap();
        idle().await;

        let large = Note { payload: vec![7; 20 << 20], ..note("large") };
        assert!(client.get(large.clone()).await.unwrap().into_inner() == large);
    });
}

#[test]
fn it_leaves_no_task_once_dropped_and_its_calls_have_ended() {
    without_sockets(async {
        let tasks = || Handle::current().metrics().num_alive_tasks();
        let rig = Rig::new();
        rig.get().await.unwrap();
        idle().await;
        let before = tasks();

        drop(client(&rig));
        idle().await;
        assert_eq!(tasks(), before, "one that was never used");

        let mut client = client(&rig);
        let mut download = client.download(note(HOLD)).await.unwrap().into_inner();
        drop(client);
        idle().await;
        assert!(tasks() > before);
        rig.service.hold.release();
        assert_eq!(download.message().await.unwrap(), Some(note(HOLD)));
        assert_eq!(download.message().await.unwrap(), None);
        drop(download);
        idle().await;
        assert_eq!(tasks(), before);

        // Nothing holds the channel any more, or its connection would stay.
        drop(rig);
        until(|| tasks() == 0).await;
    });
}
