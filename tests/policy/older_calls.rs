//! `end_older_calls` ends the calls that hold an earlier generation.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use retune::stock::{AccessRule, Authorize};
use retune::{Chain, Channel, Rollout, Server, ServerControl, ServerLayer, ServerPolicy, Shape};
use retune_tests::echo::{Nothing, echo_server::Echo};
use retune_tests::node::{Pass, assert_fails};
use retune_tests::{EchoClient, EchoServer, Note, Rig, SHAPES, Service, Side};
use retune_tests::{call, idle, millis, note, open_chat, secs, until};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::{Code, Request, Response, Status, Streaming};

fn end_within(control: &ServerControl, time: Duration) {
    control.update(|policy| policy.end_older_calls = Some(time)).unwrap();
}

fn ending(time: Duration) -> ServerPolicy {
    let mut policy = ServerPolicy::default();
    policy.end_older_calls = Some(time);
    policy
}

#[tokio::test(start_paused = true)]
async fn each_shape_ends_in_time_on_each_path_and_newer_calls_go_on() {
    for (shape, chain) in SHAPES[..4].iter().flat_map(|shape| [(*shape, ""), (*shape, "A")]) {
        let rig = Rig::new();
        rig.set_chain(Side::Server, chain);
        let (older, began) = (rig.hold(shape).await, Instant::now());
        end_within(&rig.server.control(), secs(30));
        let newer = rig.hold(shape).await;
        assert_fails(older.await.unwrap(), Code::Unavailable, "policy has changed");
        assert!(began.elapsed() <= secs(30));
        sleep(secs(60)).await;
        assert_eq!(rig.journal.take(), if chain.is_empty() { "" } else { "A A A:Unavailable" });
        assert_eq!((rig.service.running(), rig.retired(Side::Server)), (1, vec![]));
        rig.service.hold.release();
        newer.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_endings_are_spread_over_the_time() {
    let (rig, began) = (Rig::new(), Instant::now());
    let chats = join_all((0..200).map(|_| open_chat(&rig.channel))).await;
    end_within(&rig.server.control(), secs(40));
    let quarters = join_all(chats.into_iter().map(async |(_sender, mut replies)| {
        replies.message().await.unwrap_err();
        began.elapsed().as_millis() / 10_001
    }));
    let quarters = quarters.await;
    let counts = [0, 1, 2, 3].map(|quarter| quarters.iter().filter(|it| **it == quarter).count());
    assert!(counts.iter().sum::<usize>() == 200 && counts.iter().all(|it| *it > 15), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_later_update_can_hasten_an_ending_and_cannot_put_it_off() {
    for times in [[Some(3600), Some(1)], [Some(1), Some(3600)], [Some(1), None]] {
        let rig = Rig::new();
        let (held, began) = (rig.hold(Shape::Duplex).await, Instant::now());
        for time in times {
            rig.server.control().update(|it| it.end_older_calls = time.map(secs)).unwrap();
            idle().await;
        }
        held.await.unwrap().unwrap_err();
        assert!(began.elapsed() < secs(2), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_update_ends_nothing() {
    let rig = Rig::new();
    let _held = rig.hold(Shape::Duplex).await;
    let mut policy = ending(Duration::ZERO);
    policy.timeout = Some(Duration::ZERO);
    rig.server.control().publish_if(1, policy).unwrap_err();
    sleep(secs(60)).await;
    assert_eq!(rig.service.running(), 1);
}

#[tokio::test(start_paused = true)]
async fn in_a_rollout_it_counts_from_the_verdict_and_spares_the_winners_calls() {
    for is_promoted in [true, false] {
        let rig = Rig::new();
        let control = rig.server.control();
        end_within(&control, secs(1));
        let mut candidate = ending(secs(1));
        candidate.interceptors = rig.journal.chain("A");
        let halves = Rollout { shares: vec![0.5], ..Rollout::default() };
        let _verdict = control.roll_out(candidate, halves).unwrap();
        let _chats = join_all((0..40).map(|_| open_chat(&rig.channel))).await;
        let on_candidate = rig.journal.take().split_whitespace().count();
        sleep(secs(10)).await;
        assert_eq!(rig.service.running(), 40);

        if is_promoted { control.promote() } else { control.abort() }.unwrap();
        sleep(secs(2)).await;
        let on_winner = if is_promoted { on_candidate } else { 40 - on_candidate };
        assert_eq!(rig.service.running(), on_winner);
    }
}

/// Handlers that are hard to stop. Each reports what it has got to.
struct Stubborn(UnboundedSender<Result<(), Status>>);

type Notes = BoxStream<'static, Result<Note, Status>>;

impl Stubborn {
    fn serve() -> (Server, Channel, UnboundedReceiver<Result<(), Status>>) {
        let ((target, listener), (reporter, reports)) =
            (retune::memory::pair(), unbounded_channel());
        let server = Server::builder().add_service(EchoServer::new(Self(reporter))).serve(listener);
        (server.unwrap(), Channel::builder(target).build().unwrap(), reports)
    }

    /// Spends all of tokio's budget at each poll, as a handler does whose input is always ready.
    fn work<T>(&self) -> impl Future<Output = T> + use<T> {
        let reporter = self.0.clone();
        async move {
            reporter.send(Ok(())).unwrap();
            loop {
                consume_budget().await;
            }
        }
    }
}

#[tonic::async_trait]
impl Echo for Stubborn {
    type DownloadStream = Notes;
    type ChatStream = Notes;

    async fn get(&self, _: Request<Note>) -> Result<Response<Note>, Status> {
        self.work().await
    }

    async fn download(&self, _: Request<Note>) -> Result<Response<Notes>, Status> {
        Ok(Response::new(stream::once(self.work()).boxed()))
    }

    /// Reads in a task of its own, and replies without end.
    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Notes>, Status> {
        let reporter = self.0.clone();
        tokio::spawn(request.into_inner().for_each(move |note| {
            _ = reporter.send(note.map(drop));
            async {}
        }));
        let reply = Note { payload: vec![0; 64 << 10], ..Note::default() };
        Ok(Response::new(stream::repeat(Ok(reply)).boxed()))
    }

    async fn put(&self, _: Request<Note>) -> Result<Response<Note>, Status> {
        unimplemented!()
    }

    async fn tell(&self, _: Request<Note>) -> Result<Response<Nothing>, Status> {
        unimplemented!()
    }

    async fn upload(&self, _: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        unimplemented!()
    }
}

/// A busy task keeps paused time from moving, so this runs on the real clock.
#[tokio::test]
async fn a_handler_that_never_has_to_wait_is_ended() {
    for shape in [Shape::Unary, Shape::ServerStreaming] {
        let (server, channel, mut reports) = Stubborn::serve();
        let busy = tokio::spawn(call(channel, shape, note("")));
        reports.recv().await.unwrap().unwrap();
        end_within(&server.control(), millis(20));
        let ended = timeout(secs(20), busy).await.expect("the call went on");
        assert_fails(ended.unwrap(), Code::Unavailable, "policy has changed");
    }
}

/// The caller reads nothing, so the trailers never reach it, and it goes on sending.
#[tokio::test(start_paused = true)]
async fn a_task_that_the_handler_spawned_gets_no_more_of_the_request() {
    let (server, channel, mut reports) = Stubborn::serve();
    let (sender, notes) = unbounded_channel();
    let _unread = EchoClient::new(channel).chat(UnboundedReceiverStream::new(notes)).await.unwrap();
    sender.send(note("in time")).unwrap();
    reports.recv().await.unwrap().unwrap();

    end_within(&server.control(), secs(30));
    sleep(secs(31)).await;
    _ = sender.send(note("too late"));
    assert_fails(reports.recv().await.unwrap(), Code::Unavailable, "policy has changed");
}

/// A layer with this chain under tonic's server, which ends with the test's runtime.
async fn under_tonic(chain: Chain, service: impl Echo) -> (ServerControl, Channel) {
    let layer = ServerLayer::builder().interceptors(chain).build().unwrap();
    let (control, listener) = (layer.control(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let channel = Channel::builder(listener.local_addr().unwrap()).build().unwrap();
    let mut server = tonic::transport::Server::builder().layer(layer);
    let server = server.add_service(EchoServer::new(service));
    tokio::spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
    (control, channel)
}

#[tokio::test]
async fn under_a_layer_a_stream_ends_by_itself_or_at_its_next_message() {
    for chain in [Chain::new(), Chain::new().with(Pass)] {
        let is_direct = chain.is_empty();
        let (control, channel) = under_tonic(chain, Service::default()).await;
        let (sender, mut replies) = open_chat(&channel).await;
        end_within(&control, Duration::ZERO);
        if is_direct {
            sender.send(note("unanswered")).unwrap();
        }
        assert_fails(replies.message().await, Code::Unavailable, "policy has changed");
        open_chat(&channel).await;
    }
}

#[tokio::test]
async fn under_a_layer_a_call_that_has_no_reply_yet_ends_by_itself() {
    let everyone = Authorize::new("p", [AccessRule::new("all").unwrap()]).unwrap();
    for chain in [Chain::new().with(everyone), Chain::new().with(Pass)] {
        let service = Service::default();
        let (control, channel) = under_tonic(chain, service.clone()).await;
        let mut client = EchoClient::new(channel);
        let upload = tokio::spawn(async move { client.upload(stream::pending()).await });
        until(|| service.running() == 1).await;
        end_within(&control, millis(20));
        let ended = timeout(secs(20), upload).await.expect("the call went on");
        assert_fails(ended.unwrap(), Code::Unavailable, "policy has changed");
        until(|| service.running() == 0).await;
    }
}
