//! A server's bounds on unread bytes, unsent bytes, open calls and connections.

use std::time::Duration;

use h2::Reason;
use h2::frame::Frame;

use crate::body::{Feed, ok_trailers, read_to_end};
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{Peer, data, end, request};
use crate::rt;
use crate::server::{Server, WINDOW, counts};
use crate::wire::status;

fn cancel(id: u32) -> Frame {
    Frame::Reset { id, reason: Reason::CANCEL }
}

/// Opens a stream on a connection of its own.
fn open(server: &Server, path: &'static str, window: u32) -> Peer {
    let peer = server.dial(window);
    peer.send([request(1, path, false)]);
    settle();
    peer
}

/// Two connections each take the budget over its limit. Shedding the largest inbox covers both.
pub fn no_more_unread_bytes_are_shed_than_it_takes() {
    sample(600, [["RESOURCE_EXHAUSTED", "nothing", "nothing"]], || {
        let server = Server::new(|settings| settings.max_unread_bytes = 10_000);
        let peers = [(); 3].map(|()| open(&server, "/hang", WINDOW));
        peers[0].send([data(1, vec![0; 9_000])]);
        settle();
        peers[1..].iter().for_each(|peer| peer.send([data(1, vec![0; 2_000])]));
        race();
        assert_eq!(counts(&server.transport), (2, 4_000, 0));
        let endings = peers.each_ref().map(|peer| peer.stream(1).ending());
        peers.iter().for_each(Peer::close);
        server.finish();
        endings
    });
}

/// The reader is on a task of its own. It may empty the inbox just after that was chosen.
pub fn a_reader_that_starts_as_its_inbox_is_shed_gets_all_or_an_error() {
    let shed = "RESOURCE_EXHAUSTED";
    sample(1500, [(0, shed), (9_000, shed), (9_000, "OK")], move || {
        let server = Server::new(|settings| settings.max_unread_bytes = 10_000);
        let [slow, other] = ["/detach", "/hang"].map(|path| open(&server, path, WINDOW));
        slow.send([data(1, vec![0; 9_000])]);
        settle();
        let reader = rt::spawn(read_to_end(server.handlers.take_detached()));
        other.send([data(1, vec![0; 2_000])]);
        race();
        if slow.stream(1).ending() != shed {
            slow.send([end(1)]);
            settle();
        }
        let (bytes, end) = finished(reader);
        assert_eq!(slow.stream(1).released, 9_000, "the window reopens once for each byte");
        [slow, other].iter().for_each(Peer::close);
        server.finish();
        (bytes.len(), end.map_or_else(|status| status::name(status.code()), |_| "OK"))
    });
}

/// More arrives as the reader starts. The stream stays open, so only the reads can refund it.
pub fn bytes_that_were_read_are_refunded() {
    sample(200, [(1, 0, 0)], || {
        let server = Server::new(|_| {});
        let peer = open(&server, "/detach", WINDOW);
        peer.send([data(1, vec![0; 9_000])]);
        settle();
        rt::spawn(read_to_end(server.handlers.take_detached()));
        peer.send_meanwhile([data(1, vec![0; 2_000])]);
        race();
        let held = counts(&server.transport);
        peer.close();
        server.finish();
        held
    });
}

/// The client has sent all that it may, so nothing else would begin the turn that tells it.
pub fn a_window_that_shrinks_with_the_budget_is_announced() {
    sample(3, [Some(64 << 10)], || {
        let server = Server::new(|settings| settings.max_unread_bytes = 1 << 20);
        let peer = server.connect(WINDOW);
        peer.send([1, 3, 5, 7, 9].map(|id| request(id, "/hang", false)));
        peer.send([1, 3, 5, 7].map(|id| data(id, vec![0; 128 << 10])));
        settle();
        peer.send([data(9, vec![0; 2_000])]);
        race();
        let window = peer.frames().iter().rev().find_map(|frame| match frame {
            Frame::Settings { window, .. } => *window,
            _ => None,
        });
        peer.close();
        server.finish();
        window
    });
}

/// Opens a stream whose client gives no window, and whose handler has sent this many bytes.
fn stalled_reply(server: &Server, bytes: usize) -> (Peer, Feed) {
    let reply = server.handlers.next_reply();
    reply.send(vec![0; bytes]);
    (open(server, "/feed", 0), reply)
}

/// A second reply takes the budget over its limit, as the first one's client starts to read.
pub fn an_unsent_reply_leaves_whole_or_is_shed() {
    sample(600, ["OK", "shed"], || {
        let server = Server::new(|settings| settings.max_unsent_bytes = 10_000);
        let ((slow, large), (other, small)) =
            (stalled_reply(&server, 8_000), stalled_reply(&server, 1));
        large.end(ok_trailers());
        settle();
        slow.send([Frame::WindowUpdate { id: 1, bytes: WINDOW }]);
        meanwhile(move || small.send(vec![0; 1_000]));
        race();
        let received = slow.stream(1);
        assert!(received.code.is_none() || received.data.len() == 8_000);
        assert_eq!(other.stream(1).ending(), "nothing");
        // Each chunk also counts 512 bytes.
        assert_eq!(counts(&server.transport), (1, 0, 1_001 + 2 * 512));
        other.close();
        server.finish();
        received.ending()
    });
}

/// The handler ends, the window opens, and the client may cancel or vanish, in any order.
pub fn a_call_ends_once_its_reply_has_left_or_never_can() {
    let rivals: [fn(&Peer); 3] = [|_| {}, |peer| peer.send([cancel(1)]), Peer::close];
    let outcomes = [&["OK"][..], &["OK", "nothing"], &["OK", "nothing"]];
    for (rival, expected) in rivals.into_iter().zip(outcomes) {
        sample(300, expected.to_vec(), move || {
            let server = Server::new(|_| {});
            let (peer, reply) = stalled_reply(&server, 10);
            meanwhile(move || reply.end(ok_trailers()));
            peer.send_meanwhile([end(1), Frame::WindowUpdate { id: 1, bytes: WINDOW }]);
            peer.meanwhile(rival);
            race();
            server.finish();
            peer.stream(1).ending()
        });
    }
}

/// The deadline passes as the client starts to read.
pub fn a_stalled_reply_leaves_whole_or_is_reset_at_its_deadline() {
    for (window, expected) in [(1, &["reset"][..]), (WINDOW, &["OK", "reset"])] {
        sample(300, expected.to_vec(), move || {
            let server = Server::new(|_| {});
            let reply = server.handlers.next_reply();
            reply.send(vec![0; 20_000]);
            reply.end(ok_trailers());
            let peer = open(&server, "/timed", 0);
            peer.send_meanwhile([end(1), Frame::WindowUpdate { id: 1, bytes: window }]);
            meanwhile(|| rt::advance_to(Duration::from_secs(2)));
            race();
            rt::advance_to(Duration::from_secs(4));
            server.finish();
            let received = peer.stream(1);
            assert!(received.code.is_none() || received.data.len() == 20_000);
            received.ending()
        });
    }
}

/// There is room for one call. Two connections want it as a third gives it up.
pub fn open_calls_never_pass_their_cap() {
    let (runs, refused) = ("nothing", "RESOURCE_EXHAUSTED");
    sample(1000, [[runs, refused], [refused, runs], [refused, refused]], move || {
        let server = Server::new(|settings| settings.max_open_calls = 1);
        let (first, rivals) =
            (open(&server, "/hang", WINDOW), [(); 2].map(|()| server.connect(WINDOW)));
        first.send([cancel(1)]);
        rivals.iter().for_each(|peer| peer.send([request(1, "/hang", true)]));
        race();
        assert_eq!(server.handlers.most_running(), 1);
        let endings = rivals.each_ref().map(|peer| peer.stream(1).ending());
        rivals.iter().for_each(Peer::close);
        server.finish();
        endings
    });
}

/// There is room for one connection. The idle one may start a call just as it is chosen.
pub fn a_new_connection_takes_the_place_of_an_idle_one() {
    sample(400, [("OK", "OK"), ("OK", "nothing"), ("nothing", "OK")], || {
        let server = Server::new(|settings| settings.max_connections = 1);
        let idle = server.connect(WINDOW);
        idle.answer_pings();
        rt::advance_to(Duration::from_secs(60));
        let new = server.dial(WINDOW);
        new.send([request(1, "/echo", true)]);
        idle.send_meanwhile([request(1, "/echo", true)]);
        race();
        assert!(server.transport.report().connections <= 1);
        server.finish();
        (idle.stream(1).ending(), new.stream(1).ending())
    });
}

/// Only its eviction can wake the idle connection.
pub fn a_silent_connection_is_evicted() {
    sample(100, ["OK"], || {
        let server = Server::new(|settings| settings.max_connections = 1);
        let idle = server.connect(WINDOW);
        rt::advance_to(Duration::from_secs(60));
        let new = server.dial(WINDOW);
        new.send([request(1, "/echo", true)]);
        race();
        assert!(idle.is_closed());
        server.finish();
        new.stream(1).ending()
    });
}

/// One table fills the limit. Two others then grow past their first step at once.
pub fn the_largest_table_of_streams_gets_goaway_and_then_makes_room() {
    sample(300, [[true, false, false]], || {
        let server = Server::new(|settings| {
            (settings.table_limits.entries, settings.table_limits.step) = (4, 2);
        });
        let peers = [(); 3].map(|()| {
            let peer = server.connect(WINDOW);
            peer.send([1, 3].map(|id| request(id, "/hang", true)));
            settle();
            peer
        });
        // Nothing follows this request, so only the connection itself can wake to send GOAWAY.
        peers[0].send([request(5, "/hang", false)]);
        settle();
        assert!(peers[0].frames().iter().any(|frame| matches!(frame, Frame::GoAway { .. })));
        peers[0].send([7, 9].map(|id| request(id, "/hang", true)));
        settle();
        peers[1..].iter().for_each(|peer| peer.send_meanwhile([request(5, "/hang", true)]));
        race();
        let closed = peers.each_ref().map(Peer::is_closed);
        peers.iter().for_each(Peer::close);
        server.finish();
        closed
    });
}

/// Two handlers have read 20,000 bytes of a larger message, which is all that their budget holds.
pub fn one_of_two_partial_messages_is_shed() {
    sample(200, [["RESOURCE_EXHAUSTED", "nothing"]], || {
        let server = Server::new(|settings| settings.max_unread_bytes = 5_000);
        let peers = [(); 2].map(|()| {
            let peer = open(&server, "/echo", WINDOW);
            peer.send([data(1, vec![0, 0, 1, 0, 0])]);
            for _ in 0..10 {
                peer.send([data(1, vec![0; 2_000])]);
                settle();
            }
            peer
        });
        peers.iter().for_each(|peer| peer.send_meanwhile([data(1, vec![0; 2_000])]));
        race();
        let mut endings = peers.each_ref().map(|peer| peer.stream(1).ending());
        endings.sort_unstable();
        peers.iter().for_each(Peer::close);
        server.finish();
        endings
    });
}
