//! What a stream has received and its reader has not yet taken, for requests and responses alike.
//!
//! h2 would spend some 250 bytes on each unread frame, and keep the buffer that it was read into.
//! So after each turn of reading, the connection's task moves the frames of every stream into that
//! stream's inbox, where they are packed and counted. The peer's window still reopens only as the
//! reader takes them. A stream that has arrived whole, in one frame, needs no inbox.
//!
//! An inbox's lock comes before h2's, and before the lists of its intake and budget.

mod budget;
mod intake;
mod packed;
mod window;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http_body::Frame;
use tonic::Status;

use self::budget::Reserved;
pub(crate) use self::budget::UnreadBudget;
pub(super) use self::intake::{Collector, Intake};
use self::packed::Packed;
use self::window::Meter;
use super::http2::{self, RecvStream};
use crate::rt::lock;

/// A whole message of up to this size is less than its call costs anyway, and is not counted.
const UNCOUNTED: usize = 1 << 10;

/// The reader's end of a stream.
pub(super) struct Inbound(Source);

enum Source {
    /// Only the stream's end is left in h2.
    Whole(Option<Bytes>, RecvStream, Option<Reserved>),
    Inbox(Reader),
}

pub(super) enum Broken {
    Stream(http2::Error),
    OverBudget(Status),
}

type Next = Poll<Result<Option<Frame<Bytes>>, Broken>>;

impl Inbound {
    #[inline]
    pub(super) fn new(mut stream: RecvStream, intake: &Arc<Intake>) -> Self {
        let mut cx = Context::from_waker(Waker::noop());
        let mut first = None;
        let second = loop {
            match stream.poll_data(&mut cx) {
                Poll::Ready(Some(Ok(data))) if data.is_empty() => {}
                Poll::Ready(Some(Ok(data))) if first.is_none() => first = Some(data),
                Poll::Ready(Some(Ok(data))) => break Some(data),
                Poll::Pending => break None,
                // h2 repeats an error to whoever asks for the trailers.
                Poll::Ready(None | Some(Err(_))) => {
                    let size = first.as_ref().map_or(0, Bytes::len);
                    if size <= UNCOUNTED {
                        return Self(Source::Whole(first, stream, None));
                    }
                    match intake.budget.reserve(size) {
                        None => break None,
                        reserved => return Self(Source::Whole(first, stream, reserved)),
                    }
                }
            }
        };
        Self(Source::Inbox(Reader::new(stream, [first, second], intake)))
    }

    /// The stream's next data or its trailers.
    #[inline]
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        match &mut self.0 {
            Source::Whole(data, stream, reserved) => match data.take() {
                Some(data) => {
                    *reserved = None;
                    hand_over(data, stream)
                }
                None => poll_end(stream, cx),
            },
            Source::Inbox(reader) => reader.poll_frame(cx),
        }
    }

    /// Whether the stream ended with no data and no trailers.
    pub(super) fn is_end_stream(&self) -> bool {
        matches!(&self.0, Source::Whole(None, stream, _) if stream.is_end_stream())
    }

    /// `None` if this stream can never be shed.
    #[inline]
    pub(super) fn shedding(&self) -> Option<Shedding> {
        match &self.0 {
            Source::Whole(..) => None,
            Source::Inbox(reader) => Some(Shedding(Arc::clone(&reader.inbox))),
        }
    }
}

impl Drop for Inbound {
    #[inline]
    fn drop(&mut self) {
        // h2 would keep these bytes from the whole connection's window until the call ends.
        if let Source::Whole(Some(unread), stream, _) = &mut self.0 {
            stream.release_capacity(unread.len());
        }
    }
}

#[inline]
fn hand_over(data: Bytes, stream: &mut RecvStream) -> Next {
    stream.release_capacity(data.len());
    Poll::Ready(Ok(Some(Frame::data(data))))
}

#[inline]
fn poll_end(stream: &mut RecvStream, cx: &mut Context<'_>) -> Next {
    stream.poll_trailers(cx).map_ok(|end| end.map(Frame::trailers)).map_err(Broken::Stream)
}

/// Tells a call's owner that its stream was shed, which a reader that never reads would not find.
pub(super) struct Shedding(Arc<Inbox>);

impl Shedding {
    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<Status> {
        self.0.owner.register(cx.waker());
        // Relaxed: `AtomicWaker` orders this after a store whose wake came too early.
        if self.0.is_shed.load(Ordering::Relaxed) {
            return Poll::Ready(self.0.intake.budget.refusal());
        }
        Poll::Pending
    }
}

/// It is also the waker that h2 holds for its stream. Until the stream ends, either h2 holds that
/// waker or the inbox is on its intake's list.
struct Inbox {
    intake: Arc<Intake>,
    /// Higher for a newer stream.
    number: u64,
    state: Mutex<State>,
    reader: AtomicWaker,
    owner: AtomicWaker,
    is_shed: AtomicBool,
}

struct State {
    /// `None` once it is shed, or its reader has gone.
    stream: Option<RecvStream>,
    unread: Packed,
    /// The reader found nothing, and nothing has come since.
    is_awaited: bool,
    /// The budget can find it.
    is_listed: bool,
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.intake.stir(&self);
        self.reader.wake();
    }
}

impl Inbox {
    /// Packs `early`, and then all the data that h2 has.
    fn collect(self: &Arc<Self>, early: impl IntoIterator<Item = Bytes>) {
        let mut state = lock(&self.state);
        let State { stream: Some(stream), unread, is_awaited, is_listed } = &mut *state else {
            return;
        };
        let (before, waker) = (unread.len(), Waker::from(Arc::clone(self)));
        early.into_iter().for_each(|data| unread.push(data, *is_awaited));
        while let Poll::Ready(Some(Ok(data))) = stream.poll_data(&mut Context::from_waker(&waker)) {
            unread.push(data, *is_awaited);
        }
        if unread.len() == before {
            return;
        }
        *is_awaited = false;
        let budget = &self.intake.budget;
        if budget.charge(unread.len() - before) {
            if !std::mem::replace(is_listed, true) {
                budget.list(self);
            }
            drop(state);
            budget.enforce();
        }
    }

    /// The budget has taken it off its list. It is spared if it holds nothing.
    fn shed(&self) {
        let mut state = lock(&self.state);
        state.is_listed = false;
        if state.unread.len() > 0 {
            self.close(&mut state);
            drop(state);
            self.is_shed.store(true, Ordering::Relaxed);
            self.reader.wake();
            self.owner.wake();
        }
    }

    fn close(&self, state: &mut State) {
        let unread = std::mem::take(&mut state.unread).len();
        self.intake.budget.refund(unread);
        if std::mem::take(&mut state.is_listed) {
            self.intake.budget.unlist(self);
        }
        state.stream.take().into_iter().for_each(|mut stream| stream.release_capacity(unread));
    }
}

struct Reader {
    inbox: Arc<Inbox>,
    meter: Meter,
}

impl Reader {
    fn new(stream: RecvStream, early: [Option<Bytes>; 2], intake: &Arc<Intake>) -> Self {
        let (stream, unread) = (Some(stream), Packed::default());
        let inbox = Arc::new(Inbox {
            intake: Arc::clone(intake),
            number: intake.budget.next_number(),
            state: Mutex::new(State { stream, unread, is_awaited: false, is_listed: false }),
            reader: AtomicWaker::new(),
            owner: AtomicWaker::new(),
            is_shed: AtomicBool::new(false),
        });
        inbox.collect(early.into_iter().flatten());
        Self { inbox, meter: Meter::start() }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        let Self { inbox, meter } = self;
        let Intake { budget, window, .. } = &*inbox.intake;
        let mut state = lock(&inbox.state);
        let State { stream: Some(stream), unread, is_awaited, .. } = &mut *state else {
            return Poll::Ready(Err(Broken::OverBudget(budget.refusal())));
        };
        let data = match unread.pop() {
            Some(data) => {
                budget.refund(data.len());
                data
            }
            // Asking h2 here means that a reader never depends on the connection's task.
            None => {
                inbox.reader.register(cx.waker());
                let waker = Waker::from(Arc::clone(inbox));
                let cx = &mut Context::from_waker(&waker);
                let next = stream.poll_data(cx);
                *is_awaited = next.is_pending();
                match ready!(next) {
                    Some(data) => data.map_err(Broken::Stream)?,
                    None => return poll_end(stream, cx),
                }
            }
        };
        meter.count(data.len(), window);
        hand_over(data, stream)
    }
}

impl Drop for Reader {
    /// h2 holds the inbox as a waker, so the stream would otherwise never be let go.
    fn drop(&mut self) {
        self.inbox.close(&mut lock(&self.inbox.state));
    }
}
