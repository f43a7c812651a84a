//! Endpoints, picking, the breaker, health and redial times. It does no I/O and reads no clock.
//!
//! It has two halves. The [`roster`] changes rarely: it takes events and the time, and says what
//! to dial. Each endpoint's [`standing`] changes with every call, so it is made of atomics, which
//! [`pick`] reads without a lock.

mod breaker;
mod endpoint;
pub(crate) mod health;
mod load;
pub(crate) mod pick;
pub(crate) mod redial;
pub(crate) mod roster;
pub(crate) mod standing;
#[cfg(test)]
mod tests;
