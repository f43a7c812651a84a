//! Runs a plan whose interceptors only look at a call's start. That needs no driver.

use tonic::Status;

use crate::contain::contain;
use crate::engine::Ticket;
use crate::engine::limits::KeyParts;
use crate::interceptor::{Call, PANIC_SOURCE};
use crate::wire::status;

/// How far a call has got through its interceptors.
pub(super) struct Started {
    pub(super) interceptors_run: usize,
    /// One of them has asked for a hook or a deadline, or a limit holds the call.
    pub(super) needs_driver: bool,
}

/// Runs the interceptors, and then the limits that follow them. A failure ends the call's record.
#[inline]
pub(super) fn run(ticket: &Ticket, call: &mut Call) -> Result<Started, Status> {
    try_run(ticket, call).inspect_err(|status| ticket.finish(|| status.code()))
}

#[inline]
fn try_run(ticket: &Ticket, call: &mut Call) -> Result<Started, Status> {
    let mut interceptors_run = 0;
    for interceptor in ticket.plan().interceptors.iter().map_while(|it| it.start_only()) {
        contain(PANIC_SOURCE, || interceptor.on_start(call))?.map_err(status::never_ok)?;
        interceptors_run += 1;
        // The driver applies each interceptor's changes before the next one runs.
        if call.has_changes() {
            return Ok(Started { interceptors_run, needs_driver: true });
        }
    }
    let (metadata, extensions) = (call.metadata().as_ref(), call.extensions());
    ticket.enter_keyed_limits_directly(KeyParts { metadata, extensions })?;
    Ok(Started { interceptors_run, needs_driver: ticket.is_held_by_limits() })
}
