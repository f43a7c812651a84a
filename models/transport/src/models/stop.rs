//! A server's stop. The clock never moves, so the server can finish only by seeing each end.

use h2::frame::Frame;

use crate::explore::{finished, race, sample, settle};
use crate::peer::{Peer, data, request};
use crate::server::{Server, WINDOW};
use crate::transport::server::Transport;

/// One reply is stuck behind its window. Two more requests cross the GOAWAY: one never ends, and
/// one is refused. The outcome is how many handlers started, and whether GOAWAY left.
pub fn a_connection_that_dies_during_stop_releases_every_stream() {
    sample(1000, [(1, false), (1, true), (2, false), (2, true)], || {
        let server = Server::new(|_| {});
        let (peer, reply) = (server.connect(0), server.handlers.next_reply());
        reply.send("stuck");
        peer.send([request(1, "/feed", false)]);
        settle();
        let finish = server.await_finish();
        server.meanwhile(Transport::drain);
        peer.meanwhile(|peer| {
            peer.send([request(3, "/echo", false), data(3, "1"), request(5, "/refuse", false)])
        });
        peer.meanwhile(Peer::close);
        race();
        finished(finish);
        let has_gone_away = peer.frames().iter().any(|frame| matches!(frame, Frame::GoAway { .. }));
        (server.handlers.started(), has_gone_away)
    });
}

/// A request is served if, and only if, the last GOAWAY covers it.
pub fn a_request_that_crosses_goaway_is_served_and_the_server_finishes() {
    sample(600, [("OK", 1), ("nothing", 0)], || {
        let server = Server::new(|_| {});
        let peer = server.connect(WINDOW);
        let finish = server.await_finish();
        peer.answer_pings();
        server.meanwhile(Transport::drain);
        peer.send_meanwhile([request(1, "/echo", true)]);
        race();
        finished(finish);
        let covered = peer.frames().iter().rev().find_map(|frame| match frame {
            Frame::GoAway { last_stream } => Some(*last_stream),
            _ => None,
        });
        (peer.stream(1).ending(), covered.unwrap())
    });
}

/// The connection is still in the listener's backlog, or in its handshake.
pub fn a_connection_that_crosses_stop_is_served() {
    sample(300, ["OK"], || {
        let server = Server::new(|_| {});
        let peer = server.dial(WINDOW);
        peer.send([request(1, "/echo", true)]);
        let finish = server.await_finish();
        peer.answer_pings();
        server.meanwhile(Transport::drain);
        race();
        finished(finish);
        peer.stream(1).ending()
    });
}

/// One handler has not answered, and one has sent its headers. A third request crosses the cut.
pub fn a_cut_ends_every_call_with_unavailable() {
    sample(600, ["UNAVAILABLE", "refused", "nothing"], || {
        let server = Server::new(|_| {});
        let (peer, _reply) = (server.connect(WINDOW), server.handlers.next_reply());
        peer.send([request(1, "/hang", true), request(3, "/feed", true)]);
        settle();
        let finish = server.await_finish();
        peer.answer_pings();
        server.meanwhile(|transport| {
            transport.drain();
            transport.cut();
        });
        peer.send_meanwhile([request(5, "/hang", true)]);
        race();
        finished(finish);
        assert_eq!([1, 3].map(|id| peer.stream(id).ending()), ["UNAVAILABLE"; 2]);
        peer.stream(5).ending()
    });
}
