//! The stacks that the gates and benchmarks measure, all serving one echo over loopback TCP.

mod echo;
mod hand_built;
pub mod load;
pub mod picks;
pub mod scenario;
mod stack;

/// The generated client, server and messages.
#[allow(missing_docs)]
pub mod stubs {
    tonic::include_proto!("echo");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/echo.bin"));
}

pub use self::stack::{Client, Link, Policy, Running, Stack};
