//! loom runs core's source under every schedule, and every stale read, that it can model.

mod driver;
mod probe;

mod models {
    mod cell;
    mod chain;
    mod completion;
    mod gate;
    mod retirement;
    mod stop;
    mod throttle;
}
