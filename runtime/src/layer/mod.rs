//! The policy code as tower layers, for tonic's own transport, axum or tonic-web.
//!
//! The layers have no one-way calls and no resends, and their `stop` closes no socket.
//!
//! The futures and bodies in [`Channel`](crate::Channel)'s signatures are named here too.

mod client;
mod expiry;
pub(crate) mod handlers;
pub(crate) mod health;
pub(crate) mod ready;
mod remote;
mod server;

pub use self::client::{ClientLayer, ClientLayerBuilder, ClientService};
pub use self::handlers::Handling;
pub use self::remote::{Checked, Checking};
pub use self::server::{ServerBody, ServerFuture, ServerLayer, ServerLayerBuilder, ServerService};
pub use crate::call::{RequestBody, ResponseBody, ResponseFuture};
pub use crate::contain::Contained;
pub use crate::transport::client::{Download, Sending};
pub use crate::wire::Messages;
