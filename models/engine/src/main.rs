//! shuttle runs the runtime's shipped source, from `wire` up to `call`. Only `rt` is replaced, and
//! a scripted carrier stands below.

#![allow(unexpected_cfgs, reason = "the runtime's features are all off here")]

// The runtime names core by its crate, so this crate takes that name, with core built on shuttle.
extern crate self as retune_core;
use retune_models::shuttle::{budget, cell, chain, completion, gate, lanes, throttle};

macro_rules! mount {
    ($($name:ident = $path:literal,)*) => {$(
        #[path = $path]
        #[allow(dead_code, unused_imports, reason = "the transport and users' code are not here")]
        mod $name;
    )*};
}

mount! {
    error = "../../../runtime/src/error.rs",
    contain = "../../../runtime/src/contain.rs",
    wire = "../../../runtime/src/wire/mod.rs",
    interceptor = "../../../runtime/src/interceptor/mod.rs",
    policy = "../../../runtime/src/policy/mod.rs",
    engine = "../../../runtime/src/engine/mod.rs",
    telemetry = "../../../runtime/src/telemetry/mod.rs",
    attempt = "../../../runtime/src/attempt/mod.rs",
    call = "../../../runtime/src/call/mod.rs",
    interrupts = "../../../runtime/src/transport/server/interrupts.rs",
}

mod carrier;
mod explore;
mod journal;
mod rt;
mod scene;

mod models {
    mod calls;
    mod hedging;
    mod keys;
    mod limits;
    mod older_calls;
    mod one_way;
    mod parking;
    mod replay;
    mod rollouts;
    mod statistics;
    mod stop;
}
