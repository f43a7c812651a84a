//! The pool's queue, and a connection's stream permits.

use std::future::poll_fn;

use futures_util::FutureExt;
use tonic::Status;

use crate::attempt::{Attempt, Carrier};
use crate::body::Feed;
use crate::client::{Call, Client, empty_request, finish_call};
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{Peer, ok, stream_limit};
use crate::rt::{self, JoinHandle};
use crate::transport::client::Transport;

/// Spawns a call that must succeed, and returns whether it had to wait for its stream.
fn call_that_may_wait(client: &Client, path: &str) -> JoinHandle<bool> {
    let mut sending = client.sending(path, empty_request(), Attempt::default());
    rt::spawn(async move {
        let mut has_waited = false;
        let response = poll_fn(|cx| {
            let response = sending.poll_unpin(cx);
            has_waited |= Transport::why_waiting(&sending).is_some();
            response
        });
        assert_eq!(finish_call(response).await.0, "OK");
        has_waited
    })
}

/// With a limit of one and no call open, one call gets a stream and the next does not.
fn check_that_one_stream_is_free(client: &Client, peer: &Peer) {
    let before = peer.paths();
    let calls = ["/y", "/z"].map(|path| client.call_with(path, Feed::default()));
    settle();
    assert_eq!(peer.paths(), before + "/y", "a permit was lost or doubled");
    calls.iter().rev().for_each(JoinHandle::abort);
}

/// A stream comes free while two calls wait for it and a third arrives.
pub fn waiting_calls_go_oldest_first() {
    sample(1000, [false, true], || {
        let (client, peer) = Client::connected(1);
        let calls = ["/a", "/b", "/c"].map(|path| client.start(path));
        peer.answer_requests();
        peer.send([ok(1)]);
        let newest = call_that_may_wait(&client, "/d");
        race();
        assert_eq!(peer.paths(), "/a/b/c/d");
        assert!(calls.into_iter().all(|call| finished(call).0 == "OK"));
        let has_waited = finished(newest);
        client.finish();
        has_waited
    });
}

/// The call may find the endpoint saturated, and join a queue that has just been served.
pub fn a_call_that_arrives_as_the_only_stream_comes_free_gets_it() {
    sample(1000, [false, true], || {
        let (client, peer) = Client::connected(1);
        let first = client.start("/a");
        client.start("/gives-up").abort();
        settle();
        peer.answer_requests();
        peer.send([ok(1)]);
        let second = call_that_may_wait(&client, "/b");
        race();
        assert_eq!(finished(first).0, "OK");
        let has_waited = finished(second);
        check_that_one_stream_is_free(&client, &peer);
        client.finish();
        has_waited
    });
}

/// The call is dropped before, while or after it is granted a stream.
pub fn a_dropped_call_passes_its_stream_to_the_next() {
    sample(600, ["/a/b/c", "/a/c"].map(String::from), || {
        let (client, peer) = Client::connected(1);
        let [first, dropped, next] = ["/a", "/b", "/c"].map(|path| client.start(path));
        peer.answer_requests();
        peer.send([ok(1)]);
        meanwhile(move || dropped.abort());
        race();
        assert_eq!((finished(first).0, finished(next).0), ("OK", "OK"));
        let sent = peer.paths();
        check_that_one_stream_is_free(&client, &peer);
        client.finish();
        sent
    });
}

/// The request's own stream fails, as under tonic's cancellation handle. That comes before the
/// server frees a stream, but the call may learn of the two in either order.
pub fn a_call_that_is_cancelled_while_it_waits_is_never_sent() {
    for frees_a_stream in [false, true] {
        sample(300, ["CANCELLED"], move || {
            let (client, peer) = Client::connected(1);
            let (first, body) = (client.start("/a"), Feed::default());
            let cancelled = client.call_with("/b", body.clone());
            peer.meanwhile(move |peer| {
                body.end(Err(Status::cancelled("")));
                peer.send(frees_a_stream.then(|| ok(1)));
            });
            race();
            let (ending, _) = finished(cancelled);
            assert_eq!(peer.paths(), "/a");
            first.abort();
            settle();
            check_that_one_stream_is_free(&client, &peer);
            client.finish();
            ending
        });
    }
}

/// Two streams are open when the limit falls to one. The permit that comes back is not for reuse.
pub fn a_lowered_stream_limit_binds_the_next_call() {
    sample(300, [()], || {
        let (client, peer) = Client::connected(2);
        let [first, second] = ["/a", "/b"].map(|path| client.start(path));
        peer.send([stream_limit(1)]);
        settle();
        peer.send([ok(1)]);
        let third = client.call("/c");
        race();
        assert_eq!(peer.paths(), "/a/b", "a call went over the limit");
        peer.answer_requests();
        peer.send([ok(3)]);
        settle();
        assert!([first, second, third].into_iter().all(|call| finished(call).0 == "OK"));
        client.finish();
    });
}

/// The limit rises from one to two while one call waits and another arrives.
pub fn a_raised_stream_limit_admits_the_oldest_call_and_no_more() {
    sample(600, [()], || {
        let (client, peer) = Client::connected(1);
        let [first, second] = ["/a", "/b"].map(|path| client.start(path));
        peer.send([stream_limit(2)]);
        let third = client.call("/c");
        race();
        assert_eq!(peer.paths(), "/a/b");
        [third, second, first].iter().for_each(JoinHandle::abort);
        client.finish();
    });
}

/// A call has been dropped behind a full socket, so the next waits outside h2 for that to drain.
pub fn a_write_stall_holds_calls_back_until_the_socket_drains() {
    sample(600, [false, true], || {
        let (client, peer) = Client::connected(9);
        peer.set_full(true);
        client.start("/a").abort();
        settle();
        client.start("/never-sent").abort();
        settle();
        peer.answer_requests();
        peer.meanwhile(|peer| peer.set_full(false));
        let next = call_that_may_wait(&client, "/b");
        race();
        let has_waited = finished(next);
        assert_eq!(peer.paths(), "/a/b");
        client.finish();
        has_waited
    });
}

/// A call that has found no stream. The channel task has yet to hear of that.
fn just_queued(client: &Client, path: &str) -> Call {
    let mut sending = client.sending(path, empty_request(), Attempt::default());
    assert!((&mut sending).now_or_never().is_none() && Transport::why_waiting(&sending).is_some());
    rt::spawn(finish_call(sending))
}

/// The channel task begins to wait for a stream just as the only one comes free.
pub fn the_first_waiter_hears_of_a_stream_that_comes_free() {
    sample(1500, ["OK"], || {
        let (client, peer) = Client::connected(1);
        let first = client.start("/a");
        peer.answer_requests();
        let second = just_queued(&client, "/b");
        first.abort();
        race();
        let (ending, _) = finished(second);
        client.finish();
        ending
    });
}

/// The channel task begins to wait for the end of a write stall just as that comes.
pub fn the_first_waiter_hears_that_a_write_stall_clears() {
    sample(1500, ["OK"], || {
        let (client, peer) = Client::connected(9);
        peer.set_full(true);
        client.start("/a").abort();
        settle();
        peer.answer_requests();
        let next = just_queued(&client, "/b");
        peer.set_full(false);
        race();
        let (ending, _) = finished(next);
        client.finish();
        ending
    });
}
