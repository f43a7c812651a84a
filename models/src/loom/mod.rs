//! `retune-core`'s modules, built from their shipped source on loom.
//!
//! They work inside a plain `loom::model`, and only inside a model. loom explores schedules and the
//! stale values that weak orderings allow. [`explore`] also fixes its bounds, and requires every
//! outcome that you expect.

mod explore;
mod sync;

pub use self::explore::{explore, explore_within, spawn};

include!(concat!(env!("OUT_DIR"), "/loom/modules.rs"));
