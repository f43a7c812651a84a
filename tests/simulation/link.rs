//! One connection, as TCP would carry it: in order, late, with a bounded buffer, and at times not
//! at all.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use retune_tests::peers::SETTINGS;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::transport::server::Connected;

/// What each direction holds before its writer has to wait.
const BUFFER: usize = 256 << 10;

const CLIENT: usize = 0;
const SERVER: usize = 1;

#[derive(Clone)]
pub struct Link {
    pub client: usize,
    pub server: usize,
    state: Arc<Mutex<State>>,
}

struct State {
    opened: Instant,
    latency: Duration,
    ends: [End; 2],
    is_stalled: bool,
    is_reset: bool,
    /// When the client wrote during this stall.
    unheard: Vec<Instant>,
    digest: DefaultHasher,
}

#[derive(Default)]
struct End {
    /// What is on its way here, and when it arrives. An empty piece is the end of the stream.
    incoming: VecDeque<(Instant, Bytes)>,
    incoming_bytes: usize,
    closed: Option<Instant>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Link {
    /// The link, the client's end and the server's.
    pub fn open(client: usize, server: usize, latency: Duration) -> (Self, Socket, Socket) {
        let state = State {
            opened: Instant::now(),
            latency,
            ends: Default::default(),
            is_stalled: false,
            is_reset: false,
            unheard: Vec::new(),
            digest: DefaultHasher::new(),
        };
        let link = Self { client, server, state: Arc::new(Mutex::new(state)) };
        let socket = |side| Socket {
            link: link.clone(),
            side,
            arrival: Box::pin(sleep_until(Instant::now())),
        };
        (link.clone(), socket(CLIENT), socket(SERVER))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// While it is stalled nothing arrives, not even a close, and nothing is lost.
    pub fn set_stalled(&self, is_stalled: bool) {
        let mut state = self.state();
        state.is_stalled = is_stalled;
        state.unheard.clear();
        state.wake_all();
    }

    /// Fails both ends at once, and loses whatever was on its way.
    pub fn reset(&self) {
        let mut state = self.state();
        state.is_reset = true;
        state.ends.iter_mut().for_each(End::discard_incoming);
        state.wake_all();
    }

    pub fn first_unheard_write(&self, from: Instant) -> Option<Instant> {
        self.state().unheard.iter().copied().find(|at| *at >= from)
    }

    pub fn closed_by_client(&self) -> Option<Instant> {
        self.state().ends[CLIENT].closed
    }

    pub fn is_stalled(&self) -> bool {
        self.state().is_stalled
    }

    pub fn is_open(&self) -> bool {
        self.state().ends.iter().any(|end| end.closed.is_none())
    }

    pub fn bytes_in_transit(&self) -> usize {
        self.state().ends.iter().map(|end| end.incoming_bytes).sum()
    }

    pub fn digest(&self) -> u64 {
        self.state().digest.finish()
    }
}

impl State {
    fn send(&mut self, to: usize, piece: Bytes) {
        (self.opened.elapsed(), to, piece.len()).hash(&mut self.digest);
        let end = &mut self.ends[to];
        if end.closed.is_none() && !self.is_reset {
            end.incoming_bytes += piece.len();
            end.incoming.push_back((Instant::now() + self.latency, piece));
            wake(&mut end.reader);
        }
    }

    fn wake_all(&mut self) {
        for end in &mut self.ends {
            wake(&mut end.reader);
            wake(&mut end.writer);
        }
    }
}

impl End {
    fn discard_incoming(&mut self) {
        (self.incoming, self.incoming_bytes) = Default::default();
    }
}

fn wake(waiter: &mut Option<Waker>) {
    waiter.take().into_iter().for_each(Waker::wake);
}

pub struct Socket {
    link: Link,
    side: usize,
    arrival: Pin<Box<Sleep>>,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { link, side, arrival } = self.get_mut();
        let state = &mut *link.state();
        if state.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let end = &mut state.ends[*side];
        end.reader = Some(cx.waker().clone());
        let Some((at, piece)) = end.incoming.front_mut().filter(|_| !state.is_stalled) else {
            return Poll::Pending;
        };
        if *at > Instant::now() {
            arrival.as_mut().reset(*at);
            ready!(arrival.as_mut().poll(cx));
        }
        let length = piece.len().min(buffer.remaining());
        buffer.put_slice(&piece[..length]);
        piece.advance(length);
        if length > 0 && piece.is_empty() {
            end.incoming.pop_front();
        }
        end.incoming_bytes -= length;
        end.reader = None;
        wake(&mut state.ends[1 - *side].writer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (state, peer) = (&mut *self.link.state(), 1 - self.side);
        let knows_of_close = state.ends[peer].closed.is_some_and(|at| at.elapsed() > state.latency);
        if state.is_reset || (knows_of_close && !state.is_stalled) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        // A lone SETTINGS frame is the channel's own probe, which needs no open call.
        let is_probe = matches!(slices, [it] if it.len() == 15 && it[3] == SETTINGS);
        if state.is_stalled && self.side == CLIENT && !is_probe {
            state.unheard.push(Instant::now());
        }
        let room = BUFFER - state.ends[peer].incoming_bytes;
        if room == 0 {
            state.ends[self.side].writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(room);
        let mut piece = Vec::with_capacity(length);
        for slice in slices {
            piece.extend_from_slice(&slice[..slice.len().min(length - piece.len())]);
        }
        if length > 0 {
            state.send(peer, piece.into());
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.link.state().send(1 - self.side, Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut state = self.link.state();
        state.send(1 - self.side, Bytes::new());
        state.ends[self.side].closed = Some(Instant::now());
        state.ends[self.side].discard_incoming();
        state.wake_all();
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
