//! The rest of a response, on its way past interceptors' hooks to the caller.

use std::mem;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tonic::Status;
use tonic::body::Body;

use crate::interceptor::{Completed, Outcome, ResponseHooks};
use crate::telemetry::TraceScope;
use crate::wire::{Decoding, End, Framing, Item, poll_item, reply, status};

/// The hooks for a response's messages, and how to decode those messages.
pub(super) type MessageHooks = Option<(Box<ResponseHooks>, Decoding)>;

pub(super) struct OpenBody {
    pub(super) http: StatusCode,
    pub(super) body: Body,
    pub(super) hooks: MessageHooks,
    pub(super) trace_scope: Option<TraceScope>,
}

impl OpenBody {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        let _traced = self.trace_scope.as_ref().map(TraceScope::enter);
        let item = ready!(poll_item(&mut self.body, cx));
        if let (Item::Data(data), Some((hooks, decoding))) = (&item, &mut self.hooks)
            && let Err(panic) = hooks.observers.feed(data, *decoding)
        {
            return Poll::Ready(Item::End(Err(panic)));
        }
        Poll::Ready(item)
    }
}

/// The outcome of a response that has ended. It takes the trailers out of `end`, unless they are
/// only the status OK.
#[inline(always)]
pub(super) fn outcome_of(end: &mut End, http: StatusCode, framing: &Framing) -> Outcome {
    let completed = match end {
        Ok(Some(trailers)) if status::is_only_ok(trailers) => Completed::PLAIN,
        _ => Completed::new(reply::from_end(http, mem::replace(end, Ok(None)))?),
    };
    let is_cut_short = || Status::internal("the response ended inside a message");
    framing.at_boundary().then_some(completed).ok_or_else(is_cut_short)
}
