//! The seam between policy and whatever carries a call. Policy code sees no socket through it,
//! and a transport sees no generation.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;

use http::{Extensions, Request, Response};
use tonic::Status;
use tonic::body::Body;

use super::{History, LostToHedge};
use crate::engine::{EndpointName, Ticket};
use crate::interceptor::Deadline;
use crate::policy::PickOptions;
use crate::rt::{Instant, oneshot};
use crate::wire::{Buffered, Messages};

/// A request's messages, as a client's carrier gets them.
pub(crate) type Outgoing = Buffered<Body>;

/// What an attempt is waiting for, as of whenever it is displayed. The attempt is not woken when
/// that changes.
pub type WaitReason = Arc<dyn Display + Send + Sync>;

/// Carries one attempt to a server, or one request to its handler. It is always ready.
pub trait Carrier<B>: Clone + Send + 'static {
    type Body: Messages;
    /// A status that the peer sent is a response. `Err` is for an attempt that got none.
    type Future: Future<Output = Result<Response<Self::Body>, Status>> + Send + 'static;

    fn carry(&mut self, request: Request<B>, attempt: Attempt) -> Self::Future;

    /// What the call's other attempts should be told. This one may still be running.
    fn history(_attempt: &Self::Future) -> History {
        History::default()
    }

    /// What an attempt is waiting for, if its request has not left yet.
    fn why_waiting(_attempt: &Self::Future) -> Option<WaitReason> {
        None
    }

    /// The address that an attempt's request has been sent to, if the attempt `reports_endpoint`.
    fn endpoint(_attempt: &Self::Future) -> Option<Arc<EndpointName>> {
        None
    }

    /// Gives back the request of an attempt that has ended and `keeps_request`, with a carrier for
    /// the next attempt. Only our own transport can.
    fn reclaim(_attempt: Pin<&mut Self::Future>) -> Option<(Self, Request<Outgoing>)> {
        None
    }

    /// Copies the extensions that a later attempt needs.
    fn clone_extensions(extensions: &Extensions) -> Extensions {
        extensions.clone()
    }
}

/// What a carrier needs to know about an attempt, besides its request.
#[derive(Default)]
pub struct Attempt {
    /// From 1, on a call that has a driver.
    pub(crate) number: u32,
    /// The time left to this is sent as `grpc-timeout`.
    pub(crate) deadline: Option<Instant>,
    /// `deadline` is its own `attempt_timeout`, so reaching it counts against the endpoint.
    pub(crate) has_attempt_timeout: bool,
    /// When the attempt must have its response's headers, if that is before `deadline`.
    pub(crate) headers_deadline: Option<Instant>,
    /// The earlier of those two is the policy's timeout, and not the caller's own.
    pub(crate) is_policy_timeout: bool,
    pub(crate) pick_options: PickOptions,
    /// The call's record will be read, so [`Carrier::endpoint`] will be asked.
    pub(crate) reports_endpoint: bool,
    pub(crate) history: History,
    /// The request already counts against the replay budget.
    pub(crate) is_replayable: bool,
    /// [`Carrier::reclaim`] may be asked. The request has been read, and has at most one frame.
    pub(crate) keeps_request: bool,
    pub(crate) lost_to_hedge: LostToHedge,
    /// Told when the whole request is on a connection.
    pub(crate) written: Option<oneshot::Sender<()>>,
}

impl Attempt {
    /// An attempt that has all the time that is left to its call.
    #[inline(always)]
    pub(crate) fn of(ticket: &Ticket, deadline: Deadline) -> Self {
        Self {
            deadline: deadline.whole,
            headers_deadline: deadline.current.filter(|_| deadline.current != deadline.whole),
            is_policy_timeout: deadline.is_from_policy,
            pick_options: ticket.plan().pick_options.clone(),
            reports_endpoint: ticket.is_recorded(),
            ..Self::default()
        }
    }
}
