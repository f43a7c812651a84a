//! `end_older_calls` under another transport, whose tasks we cannot wake unless they have asked.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use sync_wrapper::SyncWrapper;
use tonic::Status;

use crate::call::Accepted;
use crate::engine::{OlderCalls, Shared};
use crate::rt::RuntimeHandle;

pub(super) struct Expiry {
    older_calls: Arc<OlderCalls>,
    generation: u64,
    /// Asking to be woken takes an allocation and a lock, which the empty policy never does.
    may_subscribe: bool,
    expired: Option<SyncWrapper<BoxFuture<'static, Status>>>,
}

impl Expiry {
    pub(super) fn of(accepted: &Accepted, shared: &Shared) -> Self {
        Self {
            older_calls: Arc::clone(&shared.older_calls),
            generation: accepted.generation(),
            may_subscribe: !accepted.has_empty_policy(),
            expired: None,
        }
    }

    /// Ready once the call must end. Call it before each poll of the call.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Status> {
        if self.older_calls.may_cover(self.generation) { self.subscribe(cx) } else { Poll::Pending }
    }

    /// The same, for a call that has nothing to send, and may not be polled again by itself.
    pub(super) fn poll_while_idle(&mut self, cx: &mut Context<'_>) -> Poll<Status> {
        if self.may_subscribe { self.subscribe(cx) } else { Poll::Pending }
    }

    fn subscribe(&mut self, cx: &mut Context<'_>) -> Poll<Status> {
        let expired = self.expired.get_or_insert_with(|| {
            let (older_calls, generation) = (Arc::clone(&self.older_calls), self.generation);
            let runtime = RuntimeHandle::here();
            SyncWrapper::new(Box::pin(
                async move { older_calls.expired(generation, &runtime).await },
            ))
        });
        expired.get_mut().as_mut().poll(cx)
    }
}
