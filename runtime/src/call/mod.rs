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
pub(crate) mod request;
pub(crate) mod response;
mod scope;
mod seat;
mod server;
mod terminal;

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::engine::Engine;
use crate::telemetry::Telemetry;

/// Where the calls of one channel, server or layer come in.
pub(crate) struct Entrance {
    pub(crate) engine: Arc<Engine>,
    telemetry: Option<Telemetry>,
    /// A place for each one-way call that may be outstanding, if there can be any.
    one_way: Option<Arc<Semaphore>>,
    /// Even the empty policy must look at each call, for one of those two.
    inspects_every_call: bool,
}

impl Entrance {
    pub(crate) fn new(
        engine: Arc<Engine>,
        telemetry: Option<Telemetry>,
        one_way_calls: Option<usize>,
    ) -> Arc<Self> {
        let one_way_calls = one_way_calls.filter(|_| engine.shared.methods.has_one_way());
        let one_way = one_way_calls.map(|calls| Arc::new(Semaphore::new(calls)));
        let inspects_every_call = telemetry.is_some() || one_way.is_some();
        Arc::new(Self { engine, telemetry, one_way, inspects_every_call })
    }
}
