//! One call, from its admission to its end.
//!
//! A *direct* call is its carrier's own future and body, plus a ticket. Any other has a *driver*:
//! one future that owns its interceptors, timers and ticket, and sees it through to the end of its
//! unwinding. The `seat` says who polls that. Messages go from the carrier to the caller without
//! passing through it.

mod around_attempt;
mod caller;
mod centre;
mod client;
mod driver;
mod exchange;
mod one_way;
mod request;
mod response;
mod scope;
mod screen;
mod seat;
mod server;
mod terminal;

use std::sync::Arc;

use http::Request;
use tokio::sync::Semaphore;

pub use self::request::RequestBody;
pub(crate) use self::response::Interrupt;
pub use self::response::{ResponseBody, ResponseFuture};
pub(crate) use self::server::Accepted;
use crate::engine::{Engine, Ticket};
use crate::telemetry::Telemetry;
use crate::wire::timeout;

/// Where the calls of one channel, server or layer come in.
pub(crate) struct Entrance {
    pub(crate) engine: Arc<Engine>,
    telemetry: Option<Telemetry>,
    /// A place for each one-way call that may be outstanding, if there can be any.
    one_way: Option<Arc<Semaphore>>,
}

impl Entrance {
    pub(crate) fn new(
        engine: Arc<Engine>,
        telemetry: Option<Telemetry>,
        one_way_calls: Option<usize>,
    ) -> Arc<Self> {
        let one_way_calls = one_way_calls.filter(|_| engine.shared.methods.has_one_way());
        let one_way = one_way_calls.map(|calls| Arc::new(Semaphore::new(calls)));
        Arc::new(Self { engine, telemetry, one_way })
    }

    /// Whether the call is direct, whatever its method.
    #[inline(always)]
    fn is_bare<B>(&self, ticket: &Ticket, request: &Request<B>) -> bool {
        ticket.has_empty_policy()
            && self.telemetry.is_none()
            && self.one_way.is_none()
            && timeout::find(request.headers()).is_none()
    }
}
