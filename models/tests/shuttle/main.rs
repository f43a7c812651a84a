//! shuttle runs core's source under sequential consistency, in scenes too large for loom.

mod models {
    mod budget;
    mod gate;
    mod linearizability;
}
