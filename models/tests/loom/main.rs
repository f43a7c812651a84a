//! loom runs core's source, and the runtime's lock-free words, under every schedule and every stale
//! read that it can model.

mod driver;
mod probe;
mod rt;

mod models {
    mod balancer;
    mod cell;
    mod chain;
    mod completion;
    mod gate;
    mod limiter;
    mod retirement;
    mod stop;
    mod throttle;
}
