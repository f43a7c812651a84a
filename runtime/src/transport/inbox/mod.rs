//! What a stream has received and its reader has not yet taken, for requests and responses alike.
//!
//! h2 would spend some 250 bytes on each unread frame, and keep the buffer that it was read into.
//! So after each turn of reading, the connection's task moves the frames of every stream into that
//! stream's inbox, where they are packed and counted. The peer's window still reopens only as the
//! reader takes them. A stream that has arrived whole, in one frame, needs no inbox.
//!
//! An inbox's lock comes before those of h2, of the connection's [`InboxGroup`] and of the budget.

mod budget;
mod collector;
mod packed;
mod partial;
mod window;

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::task::{ArcWake, waker_ref};
use http_body::Frame;
use tonic::Status;

use self::budget::Reserved;
pub(crate) use self::budget::UnreadBudget;
pub(super) use self::collector::{Collector, InboxGroup};
use self::packed::Packed;
use self::partial::PartialMessage;
use self::window::Meter;
use super::byte_budget::{Account, Holder};
use super::http2::{self, RecvStream};
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::{AtomicWaker, Mutex, lock};

/// A stream's unread bytes are not counted up to this size, since its call costs more than that anyway.
const UNCOUNTED: usize = 1 << 10;

fn counted(unread: usize) -> usize {
    if unread > UNCOUNTED { unread } else { 0 }
}

/// The reader's end of a stream.
pub(super) struct Inbound(Source);

enum Source {
    /// Only the stream's end is left in h2.
    Whole(Option<Bytes>, RecvStream, Option<Reserved>),
    Inbox(Reader),
}

/// Why a stream cannot be read to its end.
pub(super) enum ReadError {
    Stream(http2::Error),
    /// This side has shed the stream, or cut its call short.
    Closed(Status),
}

type Next = Poll<Result<Option<Frame<Bytes>>, ReadError>>;

impl Inbound {
    #[inline]
    pub(super) fn new(mut stream: RecvStream, group: &Arc<InboxGroup>) -> Self {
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
                    match group.budget.reserve(size) {
                        None => break None,
                        reserved => return Self(Source::Whole(first, stream, reserved)),
                    }
                }
            }
        };
        Self(Source::Inbox(Reader::new(stream, [first, second], group)))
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

    /// `None` if the stream has arrived whole, and so can never be shed.
    #[inline]
    pub(super) fn watch(&self) -> Option<InboxWatch> {
        match &self.0 {
            Source::Whole(..) => None,
            Source::Inbox(reader) => Some(InboxWatch(Arc::clone(&reader.inbox))),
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
    stream.poll_trailers(cx).map_ok(|end| end.map(Frame::trailers)).map_err(ReadError::Stream)
}

/// Shows a call's task what has become of a stream whose reader may never read.
pub(super) struct InboxWatch(Arc<Inbox>);

impl InboxWatch {
    /// Whether the peer is known to have ended or reset its side of the stream.
    pub(super) fn has_ended(&self) -> bool {
        lock(&self.0.state).has_ended
    }

    /// Fails the reader with `status`. It may be in a task of its own, which outlives the call.
    #[cold]
    pub(super) fn abort(&self, status: &Status) {
        lock(&self.0.state).aborted_with = Some(status.clone());
        self.0.close();
        self.0.reader.wake();
    }

    /// Ready with the call's status once the budget has shed the stream.
    pub(super) fn poll_shed(&self, cx: &mut Context<'_>) -> Poll<Status> {
        self.0.owner.register(cx.waker());
        // Relaxed: `AtomicWaker` orders this after a store whose wake came too early.
        if self.0.is_shed.load(Ordering::Relaxed) {
            return Poll::Ready(self.0.group.budget.refusal());
        }
        Poll::Pending
    }
}

/// One stream's unread data. An inbox is also the waker that h2 holds for that stream. Until the
/// stream ends, either h2 holds that waker or the inbox is on its group's ready list.
struct Inbox {
    group: Arc<InboxGroup>,
    account: Account,
    state: Mutex<State>,
    reader: AtomicWaker,
    owner: AtomicWaker,
    /// h2 had nothing when it was last asked, and has not woken the inbox since.
    // Relaxed, all: h2's lock orders a wake after the poll that it answers, and `reader` publishes it.
    is_up_to_date: AtomicBool,
    is_shed: AtomicBool,
}

struct State {
    /// `None` once the stream is shed or aborted, or its reader has gone.
    stream: Option<RecvStream>,
    unread: Packed,
    /// The reader found nothing, and nothing has come since.
    is_awaited: bool,
    has_ended: bool,
    aborted_with: Option<Status>,
}

impl ArcWake for Inbox {
    fn wake_by_ref(inbox: &Arc<Self>) {
        inbox.is_up_to_date.store(false, Ordering::Relaxed);
        inbox.group.mark_ready(inbox);
        inbox.reader.wake();
    }
}

impl Inbox {
    /// Asks h2 for the stream's next data, with the inbox as the waker.
    fn poll_data(
        &self,
        stream: &mut RecvStream,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, http2::Error>>> {
        // This comes first, since the wake may come before the poll has returned.
        self.is_up_to_date.store(true, Ordering::Relaxed);
        let next = stream.poll_data(cx);
        if next.is_ready() {
            self.is_up_to_date.store(false, Ordering::Relaxed);
        }
        next
    }

    /// Packs `early`, and then all the data that h2 has.
    fn collect(self: &Arc<Self>, early: impl IntoIterator<Item = Bytes>) {
        let mut state = lock(&self.state);
        let State { stream: Some(stream), unread, is_awaited, has_ended, .. } = &mut *state else {
            return;
        };
        let (before, waker) = (unread.len(), waker_ref(self));
        early.into_iter().for_each(|data| unread.push(data, *is_awaited));
        *has_ended = loop {
            match self.poll_data(stream, &mut Context::from_waker(&waker)) {
                Poll::Ready(Some(Ok(data))) => unread.push(data, *is_awaited),
                other => break other.is_ready(),
            }
        };
        *is_awaited &= unread.len() == before;
        let (budget, added) = (&self.group.budget.bytes, counted(unread.len()) - counted(before));
        if added > 0
            && let Some(pressure) = budget.charge(&self.account, added)
        {
            drop(state);
            budget.enforce(self, pressure);
        }
    }

    /// Frees what is unread, and lets go of the stream.
    fn close(&self) {
        let mut state = lock(&self.state);
        let unread = std::mem::take(&mut state.unread).len();
        self.group.budget.bytes.close(&self.account);
        state.stream.take().into_iter().for_each(|mut stream| stream.release_capacity(unread));
    }
}

impl Holder for Inbox {
    fn account(&self) -> &Account {
        &self.account
    }

    fn shed(&self) {
        self.close();
        // Relaxed: the wakes publish this store.
        self.is_shed.store(true, Ordering::Relaxed);
        self.reader.wake();
        self.owner.wake();
    }
}

struct Reader {
    inbox: Arc<Inbox>,
    meter: Meter,
    /// Only a server counts these.
    partial: Option<Box<PartialMessage>>,
}

impl Reader {
    fn new(stream: RecvStream, early: [Option<Bytes>; 2], group: &Arc<InboxGroup>) -> Self {
        let (stream, unread) = (Some(stream), Packed::default());
        let inbox = Arc::new(Inbox {
            group: Arc::clone(group),
            account: Account::new(group.connection),
            state: Mutex::new(State {
                stream,
                unread,
                is_awaited: false,
                has_ended: false,
                aborted_with: None,
            }),
            reader: AtomicWaker::new(),
            owner: AtomicWaker::new(),
            is_up_to_date: AtomicBool::new(false),
            is_shed: AtomicBool::new(false),
        });
        inbox.collect(early.into_iter().flatten());
        Self { inbox, meter: Meter::start(), partial: None }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        let Self { inbox, meter, partial } = self;
        let InboxGroup { budget, window, .. } = &*inbox.group;
        let mut state = lock(&inbox.state);
        let State { stream: Some(stream), unread, is_awaited, has_ended, .. } = &mut *state else {
            let status = state.aborted_with.clone().unwrap_or_else(|| budget.refusal());
            return Poll::Ready(Err(ReadError::Closed(status)));
        };
        let data = match unread.pop() {
            Some(data) => {
                let taken = counted(unread.len() + data.len()) - counted(unread.len());
                if taken > 0 {
                    budget.bytes.refund(&inbox.account, taken);
                }
                data
            }
            // Asking h2 here means that a reader never depends on the connection's task.
            None => {
                inbox.reader.register(cx.waker());
                let waker = waker_ref(inbox);
                let cx = &mut Context::from_waker(&waker);
                let next = match inbox.is_up_to_date.load(Ordering::Relaxed) {
                    true => Poll::Pending,
                    false => inbox.poll_data(stream, cx),
                };
                *is_awaited = next.is_pending();
                *has_ended = matches!(next, Poll::Ready(None | Some(Err(_))));
                match ready!(next) {
                    Some(data) => data.map_err(ReadError::Stream)?,
                    None => return poll_end(stream, cx),
                }
            }
        };
        meter.count(data.len(), window);
        stream.release_capacity(data.len());
        drop(state);
        if let Some(budget) = &budget.partial {
            partial.get_or_insert_default().follow(&data, inbox, budget);
        }
        Poll::Ready(Ok(Some(Frame::data(data))))
    }
}

impl Drop for Reader {
    /// h2 holds the inbox as a waker, so the stream would otherwise never be let go.
    fn drop(&mut self) {
        self.inbox.close();
        if let Some((partial, budget)) =
            self.partial.as_ref().zip(self.inbox.group.budget.partial.as_ref())
        {
            partial.close(budget);
        }
    }
}
