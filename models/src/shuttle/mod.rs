//! `retune-core`'s modules, built from their shipped source on shuttle.
//!
//! They work inside any of shuttle's `check` functions, and only there. shuttle runs every ordering
//! as `SeqCst`, and reaches larger scenes than loom. [`exhaust`] and [`sample`] also fix its bounds,
//! and require every outcome that you expect.

mod explore;
mod sync;

pub use self::explore::{exhaust, sample, spawn};

include!(concat!(env!("OUT_DIR"), "/shuttle/modules.rs"));
