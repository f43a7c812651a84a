//! Callbacks that interceptors leave on a call, for what happens while `next` is running.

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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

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

    pub(crate) fn apply(self, headers: &mut MetadataMap) -> Result<(), Status> {
        self.0.into_iter().try_for_each(|edit| contain("a header callback", || edit(headers)))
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
