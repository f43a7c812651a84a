//! The concurrent core of Retune. It uses `std` alone and reads no clock or random source.
//!
//! - [`cell`] publishes numbered, immutable generations to wait-free readers.
//! - [`gate`] counts calls in flight, refuses new ones after stop and reports the drain.
//! - [`chain`] holds the state of a call's interceptor chain: its stages, and who polls them.
//! - [`completion`] lets exactly one of a call's possible endings win.
//! - [`budget`] and [`throttle`] decide whether and when a failed attempt is retried.
//!
//! `retune-models` builds these modules again on loom and on shuttle, with its own `sync` module.
//! They therefore take every primitive from `crate::sync`, and hold no inline tests.

#![warn(missing_debug_implementations, unnameable_types)]

pub mod budget;
#[allow(unsafe_code)]
pub mod cell;
pub mod chain;
pub mod completion;
pub mod gate;
pub mod lanes;
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source;
mod sync;
pub mod throttle;
