//! Properties of `retune-core`, which proptest and the fuzz targets share.
//!
//! Each primitive has a module, whose `check` runs a script and panics if a property fails.

pub mod backoff;
pub mod budget;
pub mod cell;
pub mod gate;
pub mod hedging;
pub mod locked;
pub mod script;
pub mod throttle;
