//! When the peer is why a call failed, the message says how.

use h2::Reason;
use retune_tests::secs;
use tokio::io::{AsyncWriteExt, copy, sink};
use tonic::Code;

use crate::assert_fails;
use retune_tests::link::{Link, put};
use retune_tests::peers::{
    HEADERS, SETTINGS, frame, go_away, greet_and_read_to, serve_bytes, serve_h2,
};

#[tokio::test(start_paused = true)]
async fn a_greeting_that_gives_no_connection_is_named() {
    let settings = frame(SETTINGS, &[]);
    for (greeting, saying) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "speaks HTTP/1.1"),
        (vec![21, 3, 3, 0, 2, 2, 50], "speaks TLS"),
        (b"SSH-2.0-Example\r\n".to_vec(), "does not speak HTTP/2: it began \"SSH-2.0-Example"),
        (frame(SETTINGS, &[0, 3, 0, 0, 0, 0]), "allows no streams"),
        (go_away(0, 11, "busy"), "sent GOAWAY with ENHANCE_YOUR_CALM and \"busy\""),
        ([settings, go_away(0, 0, "")].concat(), "sent GOAWAY with NO_ERROR"),
    ] {
        let link = Link::default();
        serve_bytes(&link, move |mut io| {
            let greeting = greeting.clone();
            async move {
                _ = io.write_all(&greeting).await;
                _ = copy(&mut io, &mut sink()).await;
            }
        });
        assert_fails(put(&link.channel(), 0, secs(60)).await, Code::Unavailable, saying);
    }
}

#[tokio::test(start_paused = true)]
async fn a_goaway_that_ends_a_call_is_named() {
    for (last_id, saying) in [
        (0, "a:1 sent GOAWAY with NO_ERROR and \"restarting\""),
        (1, "lost the connection to a:1 after its GOAWAY with NO_ERROR and \"restarting\""),
    ] {
        let link = Link::default();
        serve_bytes(&link, move |mut io| async move {
            greet_and_read_to(&mut io, HEADERS).await;
            _ = io.write_all(&go_away(last_id, 0, "restarting")).await;
        });
        assert_fails(put(&link.channel(), 0, secs(60)).await, Code::Unavailable, saying);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_named() {
    let link = Link::default();
    serve_h2(&link, |_, mut respond| async move { respond.send_reset(Reason::NO_ERROR) });
    let saying = "a:1 reset the stream with NO_ERROR";
    assert_fails(put(&link.channel(), 0, secs(60)).await, Code::Internal, saying);
}
