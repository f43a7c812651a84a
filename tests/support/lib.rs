//! What the integration tests share: a scripted service, a client and server joined together,
//! interceptors that keep a journal, and ways to wait that do not sleep.

#![allow(missing_docs, reason = "only this package's tests use it")]

mod calls;
pub mod frames;
pub mod interop;
mod journal;
pub mod link;
mod logs;
pub mod network;
pub mod node;
pub mod peers;
pub mod pki;
pub mod raw;
mod rig;
mod service;
mod waiting;

/// Generated stubs with one method of each shape.
pub mod echo {
    tonic::include_proto!("echo");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/echo.bin"));
}

pub use crate::echo::Note;
pub use crate::echo::echo_client::EchoClient;
pub use crate::echo::echo_server::EchoServer;

pub use self::calls::{SHAPES, call, note, open_chat};
pub use self::journal::{Intercept, Journal, Step, intercept};
pub use self::logs::Logs;
pub use self::rig::{GET, Rig, Side, TELL, methods};
pub use self::service::{Arrival, HOLD, Service};
pub use self::waiting::{Checkpoint, idle, millis, secs, until};
