//! Endpoints, picking, the breaker, health and redial times. This module does no I/O and reads no
//! clock.
//!
//! There are two halves. [`subchannel_states`] changes rarely: it takes events and the time, and
//! says what to dial. [`endpoint_stats`] changes with every call, so it is made of atomics, which
//! [`pick`] reads without a lock, through the current [`routes`].

mod breaker;
mod endpoint;
pub(crate) mod endpoint_stats;
pub(crate) mod health;
mod least_loaded;
mod load;
mod offer;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod offline;
pub(crate) mod pick;
mod recent;
pub(crate) mod redial;
mod ring;
pub(crate) mod routes;
mod silence;
pub(crate) mod subchannel_states;
mod table;
#[cfg(test)]
mod tests;
