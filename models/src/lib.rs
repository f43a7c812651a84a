//! Checks of `retune-core` that proptest and the fuzz targets share, and their oracle.
//!
//! The loom and shuttle models are in `tests/`. `VERIFICATION.md` says what each one covers.

pub mod checks;
pub mod locked;
pub mod script;
