//! Callbacks that interceptors leave on a call, for what happens while `next` is running.

use std::mem;

use http::HeaderMap;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::contain::contain;

type Tap = Box<dyn FnMut(&[u8]) + Send + Sync>;
type HeaderEdit = Box<dyn FnOnce(&mut MetadataMap) + Send + Sync>;

/// Callbacks that see each data frame of one direction, in order.
#[derive(Default)]
pub(crate) struct Taps(Vec<Tap>);

impl Taps {
    pub(crate) fn push(&mut self, tap: impl FnMut(&[u8]) + Send + Sync + 'static) {
        self.0.push(Box::new(tap));
    }

    /// `None` if there are none, which is cheaper to carry and to drop.
    pub(crate) fn if_any(self) -> Option<Self> {
        (!self.0.is_empty()).then_some(self)
    }

    #[inline]
    pub(crate) fn feed(&mut self, frame: &[u8]) -> Result<(), Status> {
        self.0.iter_mut().try_for_each(|tap| contain("a message observer", || tap(frame)))
    }
}

#[derive(Default)]
pub(crate) struct HeaderEdits(Vec<HeaderEdit>);

impl HeaderEdits {
    pub(crate) fn push(&mut self, edit: impl FnOnce(&mut MetadataMap) + Send + Sync + 'static) {
        self.0.push(Box::new(edit));
    }

    pub(crate) fn apply(self, headers: &mut HeaderMap) -> Result<(), Status> {
        let mut metadata = MetadataMap::from_headers(mem::take(headers));
        for edit in self.0 {
            contain("a header callback", || edit(&mut metadata))?;
        }
        *headers = metadata.into_headers();
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) requests: Taps,
    pub(crate) responses: Taps,
    pub(crate) headers: HeaderEdits,
}

impl Hooks {
    /// Adds an inner interceptor's hooks. Requests pass outer ones first, and responses last.
    pub(crate) fn nest(&mut self, mut inner: Hooks) {
        self.requests.0.append(&mut inner.requests.0);
        self.responses.0.splice(..0, inner.responses.0);
        self.headers.0.splice(..0, inner.headers.0);
    }
}
