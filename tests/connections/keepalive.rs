//! Pings find a silent peer in time, spare a slow one, and back off when told to.

use futures_util::stream;
use retune::{Keepalive, Shape};
use retune_tests::{EchoClient, Logs, call, millis, open_chat, secs};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use tonic::Code;

use crate::assert_fails;
use retune_tests::link::{Link, State, put, sized};
use retune_tests::peers::{PING, go_away, greet_and_read_to, serve_bytes};

const IMPATIENT: Keepalive = Keepalive { interval: secs(1), timeout: secs(1), while_idle: false };

#[tokio::test(start_paused = true)]
async fn short_calls_find_a_silent_link_although_none_is_open_when_the_ping_falls_due() {
    for (state, bytes) in
        [State::Frozen, State::Discarding].map(|it| [(it, 0), (it, 200_000)]).concat()
    {
        let link = Link::default();
        let _server = link.serve(|server| server);
        let channel = link.builder().keepalive(Keepalive::every(secs(300))).build().unwrap();
        put(&channel, 0, secs(1)).await.unwrap();
        sleep(secs(15)).await;

        link.set(state);
        let start = Instant::now();
        while link.dials() == 1 {
            assert!(start.elapsed() <= secs(300 + 20), "{state:?}, {bytes} bytes");
            let (outcome, ()) = tokio::join!(put(&channel, bytes, secs(1)), sleep(secs(10)));
            outcome.unwrap_err();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_transfer_outlasts_either_sides_pings_in_either_direction() {
    for (client, server) in [(Some(IMPATIENT), None), (None, Some(IMPATIENT))] {
        let link = Link::default().at_rate(160 << 10);
        let _server = link.serve(|builder| builder.keepalive(server));
        let channel = match client {
            Some(keepalive) => link.builder().keepalive(keepalive).build().unwrap(),
            None => link.channel(),
        };
        let start = Instant::now();
        put(&channel, 900 << 10, secs(60)).await.unwrap();
        assert!(start.elapsed() > secs(11) && link.dials() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn data_keeps_a_connection_alive_while_the_answer_to_a_ping_queues_behind_it() {
    // The socket's buffer alone takes four timeouts to cross.
    let link = Link::default().at_rate(32 << 10);
    let _server = link.serve(|server| server);
    let channel = link.builder().keepalive(IMPATIENT).build().unwrap();
    let notes = call(channel, Shape::ServerStreaming, sized(1_000, 900)).await.unwrap();
    assert_eq!(notes.len(), 900);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_dies_in_the_middle_of_a_slow_transfer_is_found_in_time() {
    for state in [State::Frozen, State::Discarding] {
        let link = Link::default().at_rate(160 << 10);
        let _server = link.serve(|server| server);
        let keepalive = Keepalive { timeout: secs(20), ..IMPATIENT };
        let mut client = EchoClient::new(link.builder().keepalive(keepalive).build().unwrap());
        let upload =
            tokio::spawn(async move { client.upload(stream::repeat(sized(9_000, 0))).await });
        sleep(millis(30_500)).await;

        link.set(state);
        let start = Instant::now();
        assert_fails(upload.await.unwrap(), Code::Unavailable, "keepalive ping");
        // A link that discards goes on taking the rest of the stream's window.
        let allowed = if state == State::Frozen { secs(1 + 20) } else { secs(7 + 1 + 20) };
        assert!(start.elapsed() <= allowed, "{state:?}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn filling_the_socket_after_a_ping_is_no_sign_of_life() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let channel = link.builder().keepalive(Keepalive::every(secs(30))).build().unwrap();
    let _open = open_chat(&channel).await;
    link.set(State::Frozen);
    sleep(secs(30 + 5)).await;
    let start = Instant::now();
    assert_fails(put(&channel, 1 << 20, secs(60)).await, Code::Unavailable, "keepalive ping");
    assert_eq!(start.elapsed().as_secs(), 20 - 5);
}

#[tokio::test(start_paused = true)]
async fn too_many_pings_is_logged_and_doubles_the_interval() {
    for (note, intervals, warnings) in [("too_many_pings", [10, 20, 40], 3), ("busy", [10; 3], 0)] {
        let (link, logs) = (Link::default(), Logs::capture());
        serve_bytes(&link, move |mut io| async move {
            greet_and_read_to(&mut io, PING).await;
            _ = io.write_all(&go_away(1, 11, note)).await;
        });
        let channel = link.builder().keepalive(Keepalive::every(secs(10))).build().unwrap();
        for interval in intervals {
            let start = Instant::now();
            assert_fails(put(&channel, 0, secs(600)).await, Code::Unavailable, note);
            assert_eq!(start.elapsed().as_secs(), interval);
        }
        let lines = logs.lines_with("too_many_pings");
        assert_eq!(lines.iter().filter(|line| line.contains("WARN")).count(), warnings);
    }
}
