//! The far end of a connection: the frames that a model sends, and those that it has got.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::{Buf, Bytes};
use h2::Reason;
use h2::frame::{Frame, PATH, PREFACE};
use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::Code;

use crate::rt::{self, SyncRefCell};
use crate::socket::{Link, Socket, wake};
use crate::wire::status;

#[derive(Clone, Default)]
pub(crate) struct Peer {
    link: Link,
    received: Arc<SyncRefCell<Vec<Frame>>>,
}

fn fields<const N: usize>(fields: [(&'static str, &'static str); N]) -> HeaderMap {
    let field = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    fields.into_iter().map(field).collect()
}

const GRPC: (&str, &str) = ("content-type", "application/grpc");

pub(crate) fn request(id: u32, path: &'static str, is_last: bool) -> Frame {
    Frame::Headers { id, fields: fields([GRPC, (PATH, path)]), is_last }
}

pub(crate) fn response(id: u32) -> Frame {
    Frame::Headers { id, fields: fields([GRPC]), is_last: false }
}

/// Trailers, or a whole response that has no messages.
pub(crate) fn ok(id: u32) -> Frame {
    Frame::Headers { id, fields: fields([GRPC, ("grpc-status", "0")]), is_last: true }
}

pub(crate) fn data(id: u32, data: impl Into<Bytes>) -> Frame {
    Frame::Data { id, data: data.into(), is_last: false }
}

pub(crate) fn end(id: u32) -> Frame {
    Frame::Data { id, data: Bytes::new(), is_last: true }
}

pub(crate) fn stream_limit(limit: u32) -> Frame {
    Frame::Settings { max_streams: Some(limit), window: None }
}

impl Peer {
    /// A server that has sent `settings`, and acknowledged the client's.
    pub(crate) fn server(settings: Frame) -> (Self, Socket) {
        let peer = Self::default();
        peer.send([settings, Frame::SettingsAck]);
        let socket = Socket(peer.link.clone());
        (peer, socket)
    }

    /// A client that has done the same, and gives each stream this window.
    pub(crate) fn client(window: u32) -> (Self, Socket) {
        let peer = Self::default();
        peer.link.with(|pipes| pipes.to_transport.bytes.extend_from_slice(PREFACE));
        peer.send([
            Frame::Settings { max_streams: None, window: Some(window) },
            Frame::SettingsAck,
        ]);
        let socket = Socket(peer.link.clone());
        (peer, socket)
    }

    /// Sends `frames` in one write.
    pub(crate) fn send(&self, frames: impl IntoIterator<Item = Frame>) {
        self.link.with(|pipes| {
            frames.into_iter().for_each(|frame| frame.encode(&mut pipes.to_transport.bytes));
            wake(&mut pipes.to_transport.reader);
        });
    }

    /// Spawns a rival that sends `frames` one by one.
    pub(crate) fn send_meanwhile<const N: usize>(&self, frames: [Frame; N]) {
        self.meanwhile(|peer| frames.into_iter().for_each(|frame| peer.send([frame])));
    }

    pub(crate) fn meanwhile(&self, act: impl FnOnce(&Self) + Send + 'static) {
        let peer = self.clone();
        rt::spawn(async move { act(&peer) });
    }

    /// Makes the transport's writes wait, or lets them through again.
    pub(crate) fn set_full(&self, is_full: bool) {
        self.link.with(|pipes| {
            pipes.to_peer.is_full = is_full;
            pipes.to_peer.writer.take_if(|_| !is_full).into_iter().for_each(Waker::wake);
        });
    }

    /// Closes both directions.
    pub(crate) fn close(&self) {
        self.link.with(|pipes| {
            pipes.to_transport.close();
            pipes.to_peer.close();
        });
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.link.with(|pipes| pipes.to_peer.is_closed)
    }

    pub(crate) fn writes(&self) -> usize {
        self.link.with(|pipes| pipes.writes)
    }

    /// Every frame so far.
    pub(crate) fn frames(&self) -> Vec<Frame> {
        self.read(None);
        self.received.borrow_mut().clone()
    }

    /// Returns whether the connection has closed.
    fn read(&self, waker: Option<&Waker>) -> bool {
        self.link.with(|pipes| {
            let (pipe, mut received) = (&mut pipes.to_peer, self.received.borrow_mut());
            if pipe.bytes.starts_with(PREFACE) {
                pipe.bytes.advance(PREFACE.len());
            }
            received.extend(std::iter::from_fn(|| Frame::decode(&mut pipe.bytes)));
            pipe.reader = waker.cloned().or(pipe.reader.take());
            pipe.is_closed
        })
    }

    /// Spawns a task that answers each frame from now on, until the connection closes. It then
    /// closes its own side.
    pub(crate) fn react(&self, mut answer: impl FnMut(&Frame) -> Option<Frame> + Send + 'static) {
        let (peer, mut seen) = (self.clone(), self.frames().len());
        rt::spawn(poll_fn(move |cx| {
            let is_closed = peer.read(Some(cx.waker()));
            let new = peer.received.borrow_mut()[seen..].to_vec();
            seen += new.len();
            new.iter().filter_map(&mut answer).for_each(|frame| peer.send([frame]));
            if !is_closed {
                return Poll::Pending;
            }
            peer.close();
            Poll::Ready(())
        }));
    }

    /// Answers each request with OK once it has ended.
    pub(crate) fn answer_requests(&self) {
        self.react(|frame| match *frame {
            Frame::Data { id, is_last: true, .. } => Some(ok(id)),
            _ => None,
        });
    }

    pub(crate) fn answer_pings(&self) {
        self.react(|frame| (*frame == Frame::Ping).then_some(Frame::Pong));
    }

    /// The paths of the requests so far, in order, such as `/a/b`.
    pub(crate) fn paths(&self) -> String {
        let path = |frame| match frame {
            Frame::Headers { fields, .. } => Some(fields.get(PATH)?.to_str().unwrap().to_owned()),
            _ => None,
        };
        self.frames().into_iter().filter_map(path).collect()
    }

    /// All that has come on one stream.
    pub(crate) fn stream(&self, stream: u32) -> Received {
        let mut received = Received::default();
        for frame in self.frames() {
            match frame {
                Frame::Data { id, data, is_last } if id == stream => {
                    assert!(!received.has_ended, "data follows the stream's end");
                    received.data.extend_from_slice(&data);
                    received.has_ended = is_last;
                }
                Frame::Headers { id, fields, is_last } if id == stream => {
                    assert!(!received.has_ended, "headers follow the stream's end");
                    (received.code, received.has_ended) = (status::code(&fields), is_last);
                }
                Frame::Reset { id, reason } if id == stream => received.reset = Some(reason),
                Frame::WindowUpdate { id, bytes } if id == stream => {
                    received.released += bytes as usize
                }
                _ => {}
            }
        }
        received
    }
}

#[derive(Debug, Default)]
pub(crate) struct Received {
    pub(crate) data: Vec<u8>,
    pub(crate) has_ended: bool,
    pub(crate) code: Option<Code>,
    pub(crate) reset: Option<Reason>,
    /// The bytes for which the transport has reopened the stream's window.
    pub(crate) released: usize,
}

impl Received {
    /// How the stream ended, as an outcome.
    pub(crate) fn ending(&self) -> &'static str {
        match (self.code, self.reset) {
            (Some(code), _) => status::name(code),
            (None, Some(Reason::REFUSED_STREAM)) => "refused",
            (None, Some(Reason::ENHANCE_YOUR_CALM)) => "shed",
            (None, Some(_)) => "reset",
            (None, None) => "nothing",
        }
    }
}
