//! All that a connection's one lock guards.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, PoisonError};
use std::task::Waker;

use bytes::{Buf, Bytes};
use h2::Reason;
use http::HeaderMap;
use shuttle::sync::{Mutex, MutexGuard};

use crate::Error;
use crate::frame::{ANY_STREAM, Frame};

#[derive(Clone, Default)]
pub(crate) struct Shared(Arc<Mutex<Streams>>);

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Streams> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For `Drop`. Once a model has failed, shuttle drops its tasks wherever they are.
    pub(crate) fn lock_unless_failed(&self) -> Option<MutexGuard<'_, Streams>> {
        (!std::thread::panicking()).then(|| self.lock())
    }
}

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) is_client: bool,
    pub(crate) by_id: BTreeMap<u32, Stream>,
    /// Frames that belong to no stream's queue. They are written first.
    control: VecDeque<Frame>,
    /// The connection's task.
    pub(crate) task: Option<Waker>,
    /// A client's `SendRequest`s.
    pub(crate) senders: usize,
    /// A server's requests, until they are accepted.
    pub(crate) requests: VecDeque<u32>,
    pub(crate) last_id: u32,
    pub(crate) max_streams: u32,
    initial_window: Option<u32>,
    pub(crate) awaits_settings_ack: bool,
    pub(crate) pinger: Option<Waker>,
    pub(crate) has_pong: bool,
    /// Why no more streams can be opened.
    pub(crate) error: Option<Error>,
    pub(crate) shutdown: Shutdown,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Shutdown {
    #[default]
    None,
    AwaitsPong,
    WhenIdle,
    Now,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) handles: usize,
    pub(crate) error: Option<Error>,

    pub(crate) head: Option<HeaderMap>,
    has_received_head: bool,
    pub(crate) data: VecDeque<Bytes>,
    pub(crate) trailers: Option<HeaderMap>,
    pub(crate) has_received_end: bool,
    /// The bytes that have been read, and whose window has not been released.
    pub(crate) unreleased: usize,
    pub(crate) reader: Option<Waker>,

    queue: VecDeque<Queued>,
    window: usize,
    pub(crate) has_sent_head: bool,
    pub(crate) has_sent_end: bool,
    pub(crate) wants_capacity: bool,
    pub(crate) writer: Option<Waker>,
}

pub(crate) enum Queued {
    Data(Box<dyn Buf + Send>, bool),
    Frame(Frame),
}

pub(crate) fn wake(slot: &mut Option<Waker>) {
    slot.take().into_iter().for_each(Waker::wake);
}

impl Stream {
    fn has_ended(&self) -> bool {
        self.has_received_end && self.has_sent_end
    }

    pub(crate) fn is_closed(&self) -> bool {
        (self.error.is_some() || self.has_ended()) && self.queue.is_empty()
    }

    pub(crate) fn has_capacity(&self) -> bool {
        self.window > 0 && !self.queue.iter().any(|it| matches!(it, Queued::Data(..)))
    }

    fn fail(&mut self, error: Error) {
        // As in h2, the end of a connection is no error for a stream that has ended both ways, even
        // if its last frames are lost.
        let is_spared = self.has_ended() && error.is_io();
        if !self.is_closed() && !is_spared {
            self.error.get_or_insert(error);
        }
        self.queue.clear();
        wake(&mut self.reader);
        wake(&mut self.writer);
    }

    fn offer_capacity(&mut self) {
        if self.wants_capacity && self.has_capacity() {
            wake(&mut self.writer);
        }
    }

    fn next_frame(&mut self, id: u32) -> Option<Frame> {
        let (mut chunk, is_last) = match self.queue.pop_front()? {
            Queued::Frame(frame) => return Some(frame),
            Queued::Data(chunk, is_last) => (chunk, is_last),
        };
        let data = chunk.copy_to_bytes(chunk.remaining().min(self.window));
        self.window -= data.len();
        if chunk.has_remaining() {
            self.queue.push_front(Queued::Data(chunk, is_last));
            return (!data.is_empty()).then_some(Frame::Data { id, data, is_last: false });
        }
        self.offer_capacity();
        Some(Frame::Data { id, data, is_last })
    }
}

impl Streams {
    pub(crate) fn stream(&mut self, id: u32) -> &mut Stream {
        self.by_id.get_mut(&id).expect("a stream is kept while it has a handle")
    }

    /// Adds a stream with its two handles.
    pub(crate) fn open(&mut self, id: u32) {
        let window = self.initial_window.unwrap_or(65_535) as usize;
        self.by_id.insert(id, Stream { handles: 2, window, ..Stream::default() });
        self.last_id = id;
    }

    pub(crate) fn has_open_streams(&self) -> bool {
        self.by_id.values().any(|stream| !stream.is_closed())
    }

    /// Queues a frame, and leaves the wake of the connection's task to the caller.
    pub(crate) fn push_control(&mut self, frame: Frame) {
        self.control.push_back(frame);
    }

    pub(crate) fn send(&mut self, id: u32, queued: Queued, is_last: bool) -> Result<(), Error> {
        let stream = self.stream(id);
        if stream.error.is_some() || stream.has_sent_end {
            return Err(Error::Misuse);
        }
        (stream.has_sent_head, stream.has_sent_end) = (true, is_last);
        stream.queue.push_back(queued);
        wake(&mut self.task);
        Ok(())
    }

    pub(crate) fn send_headers(
        &mut self,
        id: u32,
        fields: HeaderMap,
        is_last: bool,
    ) -> Result<(), Error> {
        self.send(id, Queued::Frame(Frame::Headers { id, fields, is_last }), is_last)
    }

    /// As in h2, a request that has not been opened keeps its whole queue ahead of the reset.
    pub(crate) fn send_reset(&mut self, id: u32, reason: Reason) {
        self.reset(id, reason, usize::MAX);
    }

    /// A reset cannot open a stream, so `kept` frames of an unopened request still go first.
    fn reset(&mut self, id: u32, reason: Reason, kept: usize) {
        let is_client = self.is_client;
        let stream = self.stream(id);
        if stream.error.is_some() || stream.is_closed() {
            return;
        }
        let is_head =
            |it: &Queued| matches!(it, Queued::Frame(Frame::Headers { is_last: false, .. }));
        let is_unopened = is_client && stream.queue.front().is_some_and(is_head);
        let kept = if is_unopened { kept.min(stream.queue.len()) } else { 0 };
        let head: Vec<_> = stream.queue.drain(..kept).collect();
        stream.error = Some(Error::LocalReset(reason));
        stream.fail(Error::LocalReset(reason));
        stream.queue.extend(head.into_iter().chain([Queued::Frame(Frame::Reset { id, reason })]));
        wake(&mut self.task);
    }

    /// Resets a stream that is left unfinished by its last handle.
    pub(crate) fn drop_handle(&mut self, id: u32) {
        let is_client = self.is_client;
        let stream = self.stream(id);
        stream.handles -= 1;
        if stream.handles > 0 {
            return;
        }
        (stream.reader, stream.writer) = (None, None);
        if stream.error.is_none() && !stream.has_ended() {
            if is_client || !stream.has_sent_end {
                return self.reset(id, Reason::CANCEL, 1);
            }
            stream.error = Some(Error::LocalReset(Reason::NO_ERROR));
            stream.queue.push_back(Queued::Frame(Frame::Reset { id, reason: Reason::NO_ERROR }));
        }
        wake(&mut self.task);
    }

    /// The next frame to write. Streams go in the order of their ids.
    pub(crate) fn next_frame(&mut self) -> Option<Frame> {
        self.by_id.retain(|_, stream| stream.handles > 0 || !stream.is_closed());
        let of_streams = || self.by_id.iter_mut().find_map(|(id, stream)| stream.next_frame(*id));
        self.control.pop_front().or_else(of_streams)
    }

    pub(crate) fn fail_all(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.by_id.values_mut().for_each(|stream| stream.fail(error));
        wake(&mut self.pinger);
    }

    pub(crate) fn receive(&mut self, frame: Frame) {
        match frame {
            Frame::Headers { id, fields, is_last } => {
                if !self.is_client && id > self.last_id && self.error.is_none() {
                    self.open(id);
                    self.requests.push_back(id);
                }
                let Some(stream) = self.receiving(id, is_last) else { return };
                let is_trailers = std::mem::replace(&mut stream.has_received_head, true);
                *(if is_trailers { &mut stream.trailers } else { &mut stream.head }) = Some(fields);
                wake(&mut stream.reader);
            }
            Frame::Data { id, data, is_last } => {
                let Some(stream) = self.receiving(id, is_last) else { return };
                stream.data.push_back(data);
                wake(&mut stream.reader);
            }
            Frame::Reset { id, reason } => {
                self.by_id.entry(id).and_modify(|stream| stream.fail(Error::PeerReset(reason)));
            }
            Frame::WindowUpdate { id, bytes } => {
                let Some(stream) = self.by_id.get_mut(&id) else { return };
                stream.window += bytes as usize;
                stream.offer_capacity();
            }
            Frame::Settings { max_streams, window } => {
                assert!(
                    window.is_none() || self.by_id.is_empty(),
                    "open streams keep their windows"
                );
                self.max_streams = max_streams.unwrap_or(u32::MAX);
                self.initial_window = window.or(self.initial_window);
                self.push_control(Frame::SettingsAck);
            }
            Frame::SettingsAck => self.awaits_settings_ack = false,
            Frame::Ping => self.push_control(Frame::Pong),
            Frame::Pong if self.shutdown == Shutdown::AwaitsPong => {
                self.go_away(Shutdown::WhenIdle)
            }
            Frame::Pong => {
                self.has_pong = true;
                wake(&mut self.pinger);
            }
            Frame::GoAway { last_stream } => {
                (self.error, self.shutdown) = (Some(Error::PeerGoAway), Shutdown::WhenIdle);
                let refused = self.by_id.range_mut(last_stream + 1..);
                refused.for_each(|(_, stream)| stream.fail(Error::PeerGoAway));
            }
            Frame::Unknown(_) => {}
        }
    }

    fn receiving(&mut self, id: u32, is_last: bool) -> Option<&mut Stream> {
        let stream = self.by_id.get_mut(&id).filter(|stream| stream.error.is_none())?;
        stream.has_received_end = is_last;
        Some(stream)
    }

    /// Sends the GOAWAY that begins this step of a server's shutdown.
    pub(crate) fn go_away(&mut self, step: Shutdown) {
        self.shutdown = step;
        if step == Shutdown::AwaitsPong {
            return self.control.extend([Frame::GoAway { last_stream: ANY_STREAM }, Frame::Ping]);
        }
        self.error.get_or_insert(Error::Misuse);
        self.push_control(Frame::GoAway { last_stream: self.last_id });
    }
}
