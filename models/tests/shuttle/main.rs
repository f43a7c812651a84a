//! shuttle runs core's source under sequential consistency, in scenes too large for loom.

#[path = "../shared/mod.rs"]
mod shared;
use shared::mounted::*;

mod explore;
mod sync;

mod models {
    mod budget;
    mod calls;
    mod chain;
    mod gate;
    mod linearizability;
}
