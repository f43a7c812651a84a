//! Bodies that a model writes and reads.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tonic::Status;

use crate::call::Interrupt;
use crate::rt::{SyncRefCell, step};
use crate::wire::{End, Item, Messages, poll_item, status};

/// A body, and its writer. Its clones share one queue.
#[derive(Clone, Default)]
pub(crate) struct Feed(Arc<SyncRefCell<Queue>>);

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    reader: Option<Waker>,
    has_ended: bool,
}

impl Feed {
    /// A body that has these frames ready, and then its end.
    pub(crate) fn of(frames: impl IntoIterator<Item: Into<Bytes>>, end: End) -> Self {
        let items = frames.into_iter().map(|data| Item::Data(data.into())).chain([Item::End(end)]);
        Self(Arc::new(SyncRefCell::new(Queue { items: items.collect(), ..Queue::default() })))
    }

    pub(crate) fn send(&self, data: impl Into<Bytes>) {
        self.push(Item::Data(data.into()));
    }

    pub(crate) fn end(&self, end: End) {
        self.push(Item::End(end));
    }

    fn push(&self, item: Item) {
        step();
        let mut queue = self.0.borrow_mut();
        queue.items.push_back(item);
        let reader = queue.reader.take();
        drop(queue);
        reader.into_iter().for_each(Waker::wake);
    }
}

/// The end of a reply that succeeds.
pub(crate) fn ok_trailers() -> End {
    Ok(Some(status::to_trailers(Ok(HeaderMap::new()))))
}

impl Body for Feed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        step();
        let Queue { items, reader, has_ended } = &mut *self.0.borrow_mut();
        assert!(!*has_ended, "a body is polled after its end");
        *has_ended = matches!(items.front(), Some(Item::End(_)));
        match items.pop_front() {
            Some(Item::Data(data)) => Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Item::End(end)) => Poll::Ready(end.map(|it| it.map(Frame::trailers)).transpose()),
            None => {
                *reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Interrupt for Feed {
    fn interrupt(&self, _: &Status) {}
}

/// All of a body's bytes, and how it ended.
pub(crate) async fn read_to_end(mut body: impl Messages) -> (Vec<u8>, End) {
    let mut bytes = Vec::new();
    loop {
        match poll_fn(|cx| poll_item(&mut body, cx)).await {
            Item::Data(data) => bytes.extend_from_slice(&data),
            Item::End(end) => return (bytes, end),
        }
    }
}
