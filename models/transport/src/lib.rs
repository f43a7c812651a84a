//! shuttle runs the shipped source of the transport and the balancer. Only `rt` and the `h2` crate
//! are replaced. A model plays the peer, frame by frame, at the far end of a socket in memory.
//!
//! This is a library, and not a test, so that the mounted modules' unit tests are left out. Each
//! public function in [`models`] becomes a test.

#![cfg(feature = "loom")]
#![allow(unexpected_cfgs, reason = "the runtime's features are all off here")]

// The runtime names core by its crate, so this crate takes that name, with core built on shuttle.
extern crate self as retune_core;
use retune_models::shuttle::{budget, cell, chain, completion, gate, lanes, throttle};

use self::error::{BoxError, Error};
use self::transport::client::Target;
use self::transport::server::Listener;

macro_rules! mount {
    ($($name:ident = $path:literal,)*) => {$(
        #[path = $path]
        #[allow(dead_code, unused_imports, reason = "the runtime's assembly is not here")]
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
    balance = "../../../runtime/src/balance/mod.rs",
    transport = "../../../runtime/src/transport/mod.rs",
}

mod body;
mod client;
mod explore;
mod peer;
#[path = "../../engine/src/rt/mod.rs"]
mod rt;
mod server;
mod socket;

/// What the transport must hold to, under every schedule that is tried.
pub mod models {
    pub mod budgets;
    pub mod endings;
    pub mod endpoints;
    pub mod liveness;
    pub mod queue;
    pub mod routing;
    pub mod stop;
    pub mod streams;
    pub mod trust;
}
