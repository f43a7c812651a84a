//! What the loom and shuttle targets have in common. Each compiles it against its own `sync`.

#![allow(dead_code, reason = "neither target uses all of it")]

pub mod call;
pub mod outcomes;
pub mod quarantine;
pub mod trace;

/// Core's shipped source. A target imports these at its root, where `crate::` paths expect them.
#[path = "../../../core/src"]
#[allow(unsafe_code, unused_imports)]
pub mod mounted {
    pub mod budget;
    pub mod cell;
    pub mod chain;
    pub mod completion;
    pub mod gate;
    pub mod lanes;
    pub mod throttle;
}
