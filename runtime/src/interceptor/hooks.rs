//! Callbacks that interceptors leave on a call, for what happens while `next` is running.

use std::mem;

use http::HeaderMap;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use crate::contain::contain;
use crate::wire::Decoding;

type Observer = Box<dyn FnMut(&[u8], Decoding) + Send + Sync>;
type HeaderEdit = Box<dyn FnOnce(&mut MetadataMap) + Send + Sync>;
type Wrap = Box<dyn FnOnce(Body) -> Body + Send + Sync>;

/// Callbacks that see each data frame of one direction, in order.
#[derive(Default)]
pub(crate) struct Observers(Vec<Observer>);

impl Observers {
    pub(crate) fn push(&mut self, observer: impl FnMut(&[u8], Decoding) + Send + Sync + 'static) {
        self.0.push(Box::new(observer));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn feed(&mut self, frame: &[u8], decoding: Decoding) -> Result<(), Status> {
        self.0
            .iter_mut()
            .try_for_each(|observer| contain("a message observer", || observer(frame, decoding)))
    }
}

#[derive(Default)]
pub(crate) struct ResponseHooks {
    pub(crate) observers: Observers,
    pub(crate) header_edits: Vec<HeaderEdit>,
    /// Wraps the part of a response that the caller reads, outside `next.run`. The innermost wins.
    pub(crate) wrap_stream: Option<Wrap>,
    /// The largest message that the observers decode.
    pub(crate) limit: usize,
}

impl ResponseHooks {
    /// Adds an inner interceptor's hooks, which a response passes first.
    pub(crate) fn nest(&mut self, inner: Self) {
        self.observers.0.splice(..0, inner.observers.0);
        self.header_edits.splice(..0, inner.header_edits);
        self.wrap_stream = inner.wrap_stream.or(self.wrap_stream.take());
        self.limit = self.limit.max(inner.limit);
    }

    /// Runs the header callbacks, unless they have run already.
    pub(crate) fn edit(&mut self, headers: &mut HeaderMap) -> Result<(), Status> {
        let mut metadata = MetadataMap::from_headers(mem::take(headers));
        for edit in mem::take(&mut self.header_edits) {
            contain("a header callback", || edit(&mut metadata))?;
        }
        *headers = metadata.into_headers();
        Ok(())
    }
}
