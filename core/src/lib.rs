//! The concurrent core of Retune. It uses `std` alone and reads no clock or random source.
//!
//! - [`cell`] publishes numbered, immutable generations to wait-free readers.
//! - [`gate`] counts calls in flight, refuses new ones after stop and reports the drain.
//! - [`chain`] decides the order in which interceptors enter and unwind.
//! - [`completion`] lets exactly one of a call's possible endings win.
//! - [`budget`] and [`throttle`] decide whether and when a failed attempt is retried.
//!
//! The `models` crate mounts these files under loom and shuttle with its own `sync` module. They
//! therefore take every primitive from `crate::sync` and hold no inline tests.

pub mod budget;
#[allow(unsafe_code)]
pub mod cell;
pub mod chain;
pub mod completion;
pub mod gate;
pub mod lanes;
mod sync;
pub mod throttle;
