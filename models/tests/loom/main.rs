//! loom runs core's source under every schedule, and every stale read, that it can model.

mod probe;

mod models {
    mod cell;
    mod completion;
    mod gate;
    mod retirement;
    mod stop;
    mod throttle;
}
