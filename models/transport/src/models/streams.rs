//! A stream's bytes arrive once and in order, in each direction.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::Reason;
use h2::frame::Frame;

use crate::attempt::Attempt;
use crate::body::{Feed, read_to_end};
use crate::client::{Client, empty_request, finish_call};
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{data, end, ok, request, response};
use crate::rt::{self, Latch, oneshot};
use crate::server::{Server, WINDOW, counts};

/// After reading this, the connection's next turn sweeps the responses that are awaited.
const SWEEP: Frame = Frame::Unknown(20 << 10);

/// The reader and the connection's task both take frames from h2.
pub fn a_response_arrives_once_and_in_order() {
    sample(600, ["OK"], || {
        let (client, peer) = Client::connected(9);
        let call = client.start("/a");
        peer.send_meanwhile([response(1), data(1, "1"), data(1, "2"), data(1, "3"), ok(1)]);
        race();
        let (ending, bytes) = finished(call);
        assert_eq!((&bytes[..], peer.stream(1).released), (&b"123"[..], 3));
        client.finish();
        ending
    });
}

/// The caller has stopped polling, so a sweep may take the headers for it as it resumes or leaves.
pub fn a_response_that_is_swept_reaches_its_caller_or_is_freed() {
    for (resumes, expected) in [(true, &[2][..]), (false, &[0, 2])] {
        sample(300, expected.to_vec(), move || {
            let (client, peer) = Client::connected(9);
            let mut sending = client.sending("/a", empty_request(), Attempt::default());
            assert!((&mut sending).now_or_never().is_none());
            // The first sweep only marks the caller as stale.
            for frames in [vec![SWEEP], vec![response(1), data(1, "1"), data(1, "2"), SWEEP]] {
                peer.send(frames);
                settle();
            }
            peer.send([Frame::Unknown(0)]);
            let call =
                rt::spawn(
                    async move { if resumes { Some(finish_call(sending).await) } else { None } },
                );
            race();
            peer.send(resumes.then(|| ok(1)));
            settle();
            assert_eq!(finished(call), resumes.then(|| ("OK", b"12".into())));
            let received = peer.stream(1);
            assert_eq!(received.reset, (!resumes).then_some(Reason::CANCEL));
            client.finish();
            received.released
        });
    }
}

/// A sweep asks h2 for the headers before they come, and must leave the caller's waker there.
pub fn a_caller_that_was_swept_is_woken_by_its_headers() {
    sample(100, ["OK"], || {
        let (client, peer) = Client::connected(9);
        let call = client.start("/a");
        for _ in 0..3 {
            peer.send([SWEEP]);
            settle();
        }
        peer.send_meanwhile([ok(1)]);
        race();
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// The socket has nothing new for the task, so only the task itself can begin its next turn.
pub fn a_connection_reads_on_after_a_full_turn() {
    sample(5, ["OK"], || {
        let (client, peer) = Client::connected(9);
        let call = client.start("/a");
        peer.send([Frame::Unknown(70 << 10), ok(1)]);
        race();
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// Writes that follow each other make a burst, which is held back. The socket also fills and drains.
pub fn gathered_writes_all_leave_and_in_order() {
    sample(600, [false, true], || {
        let (client, peer) = Client::connected(9);
        let (body, (tell, mut written)) = (Feed::default(), oneshot::channel());
        let attempt = Attempt { written: Some(tell), ..Attempt::default() };
        let call = rt::spawn(finish_call(client.sending("/a", body.clone(), attempt)));
        settle();
        body.send("1");
        settle();
        let before = peer.writes();
        meanwhile(move || {
            ["2", "3", "4"].into_iter().for_each(|message| body.send(message));
            body.end(Ok(None));
        });
        peer.meanwhile(|peer| [true, false].into_iter().for_each(|is_full| peer.set_full(is_full)));
        race();
        let (received, writes) = (peer.stream(1), peer.writes() - before);
        assert_eq!((&received.data[..], received.has_ended), (&b"1234"[..], true));
        assert!(written.try_recv().is_ok(), "a one-way caller is not told of the write");
        peer.send([ok(1)]);
        settle();
        assert_eq!(finished(call).0, "OK");
        client.finish();
        writes == 1
    });
}

/// The first message overfills the window. The response's headers move the rest to a task.
pub fn an_upload_that_waits_for_its_window_arrives_whole() {
    static LARGE: [u8; 128 << 10] = [7; _];
    sample(300, ["OK"], || {
        let (client, peer) = Client::connected(9);
        let body = Feed::of([Bytes::from_static(&LARGE), "end".into()], Ok(None));
        let call = client.call_with("/a", body);
        settle();
        peer.answer_requests();
        peer.send_meanwhile([response(1), Frame::WindowUpdate { id: 1, bytes: 1 << 20 }]);
        race();
        assert!(peer.stream(1).data == [&LARGE[..], b"end"].concat());
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// The handler and the connection's task both take frames from h2.
pub fn a_request_arrives_once_and_in_order() {
    sample(600, ["OK"], || {
        let server = Server::new(|_| {});
        let peer = server.connect(WINDOW);
        let head = request(1, "/echo", false);
        peer.send_meanwhile([head, data(1, "1"), data(1, "2"), data(1, "3"), end(1)]);
        race();
        let received = peer.stream(1);
        assert_eq!((&received.data[..], received.released), (&b"123"[..], 3));
        server.finish();
        received.ending()
    });
}

/// Nobody reads at first, so the bytes are counted once they are over 1 KiB. Then a reader takes
/// them as more come, and the client cancels.
pub fn unread_bytes_are_counted_once_and_a_cancel_frees_them() {
    sample(600, ["CANCELLED"], || {
        let server = Server::new(|_| {});
        let (peer, may_read) = (server.connect(WINDOW), Arc::new(Latch::default()));
        peer.send([request(1, "/detach", false)]);
        settle();
        peer.send_meanwhile([data(1, "1".repeat(1024)), data(1, "2")]);
        let (body, latch) = (server.handlers.take_detached(), Arc::clone(&may_read));
        let reader = rt::spawn(async move {
            latch.wait().await;
            read_to_end(body).await
        });
        settle();
        assert_eq!(counts(&server.transport), (1, 1025, 0));
        may_read.set();
        peer.send_meanwhile([data(1, "3"), Frame::Reset { id: 1, reason: Reason::CANCEL }]);
        race();
        let (bytes, end) = finished(reader);
        assert_eq!(bytes, ("1".repeat(1024) + "23").as_bytes());
        server.finish();
        crate::wire::status::name(end.unwrap_err().code())
    });
}
