//! The end of an upload, a connection or a channel releases every call, wherever it waits.

use std::time::Duration;

use futures_util::FutureExt;
use h2::Reason;
use h2::frame::Frame;
use tonic::Status;

use crate::attempt::Attempt;
use crate::body::Feed;
use crate::client::{Call, Client, empty_request, finish_call};
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{Peer, data, ok, request, response};
use crate::rt;
use crate::server::{Server, WINDOW};

/// One call awaits its headers, one reads its response while it uploads, one waits in the queue,
/// and one has yet to start.
fn calls_at_every_stage() -> (Client, Peer, [Call; 4]) {
    let (client, peer) = Client::connected(2);
    let (awaiting, reading) = (client.start("/a"), client.call_with("/b", Feed::default()));
    settle();
    peer.send([response(3), data(3, "x")]);
    let calls = [awaiting, reading, client.start("/c"), client.call("/d")];
    (client, peer, calls)
}

/// The calls that had not been sent fail only if the server cannot be reached again.
pub fn a_connection_that_dies_releases_every_call() {
    for (down, unsent) in [(&["a"][..], "UNAVAILABLE"), (&[], "OK")] {
        sample(300, [["UNAVAILABLE", "UNAVAILABLE", unsent, unsent]], move || {
            let (client, peer, calls) = calls_at_every_stage();
            client.set_down(down);
            client.answer_on_new_connections();
            peer.close();
            race();
            // The redial of a connection that was lost at once may wait for its backoff.
            rt::advance_to(Duration::from_secs(2));
            settle();
            let endings = calls.map(|call| finished(call).0);
            client.finish();
            endings
        });
    }
}

/// The cut returns only once every task has ended.
pub fn a_cut_releases_every_call() {
    sample(400, [["UNAVAILABLE"; 4]], || {
        let (client, peer, calls) = calls_at_every_stage();
        let transport = client.transport.clone();
        let cut = rt::spawn(async move {
            transport.cut().await;
            assert!(peer.is_closed());
        });
        race();
        finished(cut);
        let endings = calls.map(|call| finished(call).0);
        client.finish();
        endings
    });
}

/// The first call is covered by the GOAWAY. The second crosses it, or comes after it.
pub fn a_request_that_goaway_leaves_out_is_sent_once_more_and_whole() {
    sample(400, ["/a", "/a/b"].map(String::from), || {
        let (client, old) = Client::connected(9);
        let covered = client.start("/a");
        client.answer_on_new_connections();
        old.send_meanwhile([Frame::GoAway { last_stream: 1 }]);
        let crossing = client.call_with("/b", Feed::of(["1", "2", "3"], Ok(None)));
        race();
        assert_eq!(finished(crossing).0, "OK");
        let [_, new] = &client.peers("a")[..] else { panic!("one connection replaces the old") };
        assert_eq!((new.paths(), new.stream(1).data), ("/b".into(), b"123".into()));
        old.send([ok(1)]);
        settle();
        assert_eq!(finished(covered).0, "OK");
        assert!(old.is_closed(), "a drained connection stays open");
        client.finish();
        old.paths()
    });
}

/// GOAWAY alone moves a waiting call, though the call that holds the stream goes on.
pub fn goaway_moves_a_waiting_call_to_a_new_connection() {
    sample(200, ["OK"], || {
        let (client, old) = Client::connected(1);
        let [covered, waiting] = ["/a", "/b"].map(|path| client.start(path));
        client.answer_on_new_connections();
        old.send([Frame::GoAway { last_stream: 1 }]);
        race();
        let (ending, _) = finished(waiting);
        covered.abort();
        settle();
        assert_eq!(old.stream(1).reset, Some(Reason::CANCEL));
        client.finish();
        ending
    });
}

/// The caller reads the end of its request only to find that the stream has gone.
pub fn a_request_that_ends_as_it_is_refused_is_not_read_again() {
    sample(200, ["OK"], || {
        let ((client, old), body) = (Client::connected(9), Feed::default());
        let call = client.call_with("/a", body.clone());
        body.send("1");
        settle();
        client.answer_on_new_connections();
        old.send([Frame::GoAway { last_stream: 0 }]);
        meanwhile(move || body.end(Ok(None)));
        race();
        assert_eq!(client.peers("a")[1].stream(1).data, b"1");
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// The caller that holds the only stream has stopped polling, so it never gives that back.
pub fn a_connection_that_dies_moves_a_waiting_call_to_a_new_one() {
    sample(200, ["OK"], || {
        let (client, old) = Client::connected(1);
        let mut unpolled = client.sending("/a", empty_request(), Attempt::default());
        assert!((&mut unpolled).now_or_never().is_none());
        let waiting = client.call("/b");
        client.answer_on_new_connections();
        old.meanwhile(Peer::close);
        race();
        let (ending, _) = finished(waiting);
        assert_eq!(finish_call(unpolled).now_or_never().unwrap().0, "UNAVAILABLE");
        client.finish();
        ending
    });
}

/// The request's stream fails before the connection's task has run, or after. A server that gives
/// no window would never see a reset that waited behind the message.
pub fn a_failed_upload_is_reset_at_once() {
    sample(200, ["reset", "nothing"], || {
        let (client, peer) = Client::connected(1);
        let body = Feed::default();
        body.send(vec![0; 100_000]);
        let call = client.call_with("/a", body.clone());
        meanwhile(move || body.end(Err(Status::cancelled("its source failed"))));
        race();
        assert_eq!(finished(call).0, "CANCELLED");
        let ending = peer.stream(1).ending();
        assert_eq!(ending == "reset", peer.paths() == "/a", "a request that was sent stays open");
        client.finish();
        ending
    });
}

/// The server's GOAWAY begins in a turn that has already polled its timers.
pub fn a_client_that_ignores_goaway_is_closed() {
    sample(100, ["refused"], || {
        let server = Server::new(|_| {});
        let peer = server.connect(WINDOW);
        peer.send_meanwhile([request(1, "/refuse", true)]);
        race();
        rt::advance_to(Duration::from_secs(21));
        settle();
        assert!(peer.is_closed(), "the connection outlived its GOAWAY");
        server.finish();
        peer.stream(1).ending()
    });
}
