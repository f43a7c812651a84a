//! The stacks that the gates and benchmarks measure, all serving one echo over loopback TCP.

mod calls;
mod client;
mod echo;
mod hand_built;
pub mod load;
pub mod picks;
mod policy;
pub mod scenario;
mod stack;

/// The generated client, server and messages.
#[allow(missing_docs)]
pub mod stubs {
    tonic::include_proto!("echo");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/echo.bin"));
}

pub use self::calls::{Caller, Calls};
pub use self::client::Client;
pub use self::policy::{Feature, Policy};
pub use self::stack::{Link, Running, Stack};
