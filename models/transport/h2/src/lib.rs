//! The part of h2's interface that the transport uses, on a lock that shuttle can see.
//!
//! Like h2, it keeps a connection's streams under one lock. It wakes tasks and drops buffers while it
//! holds that lock, and writes outside it. Each stream has one waker for each direction, and a new
//! poll replaces the last. It has no HPACK and no connection window. It does not queue requests over
//! the peer's stream limit, so a model sees any that the transport lets through.

#![allow(missing_docs, reason = "each item is h2's, and h2 documents it")]

pub mod client;
mod connection;
mod error;
pub mod frame;
mod handles;
pub mod server;
mod streams;

pub use h2::Reason;

pub use self::error::Error;
pub use self::handles::{FlowControl, Ping, PingPong, RecvStream, SendStream};

/// Defines a builder's methods whose settings change nothing here.
macro_rules! ignored_settings {
    ($($name:ident($type:ty)),* $(,)?) => {$(
        pub fn $name(&mut self, _: $type) -> &mut Self {
            self
        }
    )*};
}
use ignored_settings;
