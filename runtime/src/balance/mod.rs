//! Endpoints, picking, the breaker, health and redial times. This module does no I/O and reads no
//! clock.
//!
//! There are two halves. [`subchannel_states`] changes rarely: it takes events and the time, and
//! says what to dial. [`endpoint_stats`] changes with every call, so it is made of atomics, which
//! [`pick`] reads without a lock.

mod breaker;
mod endpoint;
pub(crate) mod endpoint_stats;
pub(crate) mod health;
mod load;
pub(crate) mod pick;
pub(crate) mod redial;
mod silence;
pub(crate) mod subchannel_states;
#[cfg(test)]
mod tests;
