//! loom runs core's source under every schedule, and every stale read, that it can model.

#[path = "../shared/mod.rs"]
mod shared;
use shared::mounted::*;

mod explore;
mod probe;
mod sync;

mod models {
    mod call;
    mod cell;
    mod completion;
    mod gate;
    mod retirement;
    mod stop;
    mod throttle;
}
