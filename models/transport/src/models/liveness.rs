//! The checks on a quiet connection begin with its next call.

use std::time::Duration;

use h2::frame::Frame;

use crate::client::Client;
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{ok, stream_limit};
use crate::rt;
use crate::transport::Keepalive;

/// The ping falls due as the call begins.
pub fn a_ping_that_waits_for_a_call_leaves_with_it() {
    const INTERVAL: Duration = Duration::from_secs(1);
    sample(400, [1], || {
        let (client, peer) = Client::new("a:1", stream_limit(9), |settings| {
            settings.keepalive = Some(Keepalive::every(INTERVAL));
        })
        .connect();
        // The connection samples its quiet time in steps.
        for step in 1..32 {
            rt::advance_to(INTERVAL * step / 32);
            settle();
        }
        let call = client.call("/a");
        meanwhile(|| rt::advance_to(INTERVAL));
        race();
        let pings = peer.frames().iter().filter(|frame| **frame == Frame::Ping).count();
        peer.send([Frame::Pong, ok(1)]);
        settle();
        assert_eq!(finished(call).0, "OK");
        client.finish();
        pings
    });
}

/// The server answers no request and no probe. Its call is left to finish there.
pub fn a_connection_that_meets_a_request_with_silence_takes_no_more_calls() {
    sample(100, ["OK"], || {
        let (client, silent) = Client::connected(9);
        client.answer_on_new_connections();
        let unanswered = client.call("/a");
        race();
        for seconds in [5, 10, 15, 20] {
            rt::advance_to(Duration::from_secs(seconds));
            settle();
        }
        let next = client.start("/b");
        assert_eq!(silent.paths(), "/a");
        silent.send([ok(1)]);
        settle();
        assert_eq!(finished(unanswered).0, "OK");
        client.finish();
        finished(next).0
    });
}
