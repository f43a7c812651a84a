//! Endpoints whose connections are at the server's limit on streams.

use futures_util::FutureExt;
use retune::Shape;
use retune_tests::{HOLD, call, idle, millis, note, open_chat, secs};
use tokio::time::{sleep, timeout};

use retune_tests::frames::HandWritten;
use retune_tests::network::Network;
use retune_tests::node::{failures_in, put};

#[tokio::test(start_paused = true)]
async fn a_full_connection_is_joined_by_others_up_to_ten() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.max_concurrent_streams(2));
    let channel = network.channel("a:1");
    let mut chats = Vec::new();
    for streams in 1..=20_usize {
        chats.push(timeout(millis(1), open_chat(&channel)).await.unwrap());
        assert_eq!(network.dials("a").len(), streams.div_ceil(2));
    }
    timeout(secs(60), put(&channel)).await.unwrap_err();

    let (served, ()) = tokio::join!(put(&channel), async {
        idle().await;
        chats.swap_remove(7);
    });
    served.unwrap();
    assert_eq!((node.hits(), network.dials("a").len()), (21, 10));
}

#[tokio::test(start_paused = true)]
async fn calls_go_to_an_endpoint_with_room_while_a_full_one_refuses_further_connections() {
    let network = Network::default();
    let full = network.serve_with("full", |it| it.max_concurrent_streams(1).max_connections(1));
    let channel = network.connected(&["full", "roomy"], |it| it).await;
    let _held = full.hold(&channel, Shape::Unary).await;
    let roomy = network.serve("roomy");
    sleep(secs(2)).await;
    // It has more load than the one that is full.
    for _ in 0..5 {
        tokio::spawn(call(channel.clone(), Shape::Unary, note(HOLD)));
    }
    assert_eq!(timeout(millis(1), failures_in(100, &channel)).await, Ok(0));
    assert_eq!(roomy.hits(), 105);
    assert!(network.dials("full").len() <= 5);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_allows_no_further_connection_is_asked_about_once_a_second() {
    let network = Network::default();
    let node = network.serve_with("a", |it| it.max_concurrent_streams(1).max_connections(1));
    let channel = network.channel("a:1");
    let held = node.hold(&channel, Shape::Unary).await;
    let (waited, ()) = tokio::join!(put(&channel), async {
        sleep(secs(60)).await;
        node.finish(held).await;
    });
    waited.unwrap();
    let dials = network.dials("a").len();
    assert!((50..100).contains(&dials), "{dials}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_wake_is_lost_when_many_threads_compete_for_few_streams() {
    let network = Network::default();
    let nodes = ["a", "b"].map(|it| network.serve_with(it, |it| it.max_concurrent_streams(1)));
    let channel = network.channel("a:1,b:1");
    let caller = |_| {
        let channel = channel.clone();
        tokio::spawn(async move { failures_in(50, &channel).await })
    };
    for caller in (0..64).map(caller).collect::<Vec<_>>() {
        assert_eq!(timeout(secs(60), caller).await.unwrap().unwrap(), 0);
    }
    assert_eq!(nodes[0].hits() + nodes[1].hits(), 3_200);
}

#[tokio::test(start_paused = true)]
async fn further_connections_close_once_they_are_idle_and_open_again_when_needed() {
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.max_concurrent_streams(1));
    let channel = network.channel("a:1");
    let connections = || channel.control().report().endpoints[0].connections;
    for round in 1..=2 {
        let mut chats = Vec::new();
        for _ in 0..4 {
            chats.push(timeout(millis(1), open_chat(&channel)).await.unwrap());
        }
        let (sender, mut replies) = chats.pop().unwrap();
        drop(chats);
        sleep(secs(59)).await;
        assert_eq!(connections(), 4);
        sleep(secs(62)).await;
        assert_eq!(connections(), 2);

        sender.send(note("still open")).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(note("still open")));
        drop((sender, replies));
        sleep(secs(600)).await;
        assert_eq!((connections(), network.dials("a").len()), (1, 1 + 3 * round));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lowered_stream_limit_holds_although_each_stream_that_ends_is_wanted_at_once() {
    let network = Network::default();
    let (mut accepted, channel) = (network.listen("a"), network.channel("a:1"));
    let start = || Box::pin(put(&channel));
    let (connected, mut server) = tokio::join!(channel.connect(), async {
        let mut server = HandWritten::accept(accepted.recv().await.unwrap()).await;
        server.limit_streams(4).await;
        server
    });
    connected.unwrap();
    let mut open = [(); 4].map(|()| start());
    for call in &mut open {
        assert!(call.now_or_never().is_none());
        server.next_request().await;
    }
    server.limit_streams(1).await;
    idle().await;

    // The connection's task does not run between the end of one call and the start of the next.
    let [ended, _others @ ..] = open;
    drop(ended);
    let mut next = start();
    assert!((&mut next).now_or_never().is_none());
    idle().await;
    assert_eq!(network.dials("a").len(), 2, "the call is queued on the full connection");
}
