//! One module per primitive. Its `check` runs a script and panics if a property fails.

pub mod backoff;
pub mod budget;
pub mod cell;
pub mod chain;
pub mod gate;
pub mod throttle;
