//! The policy code as tower layers, for tonic's own transport, axum or tonic-web.
//!
//! The layers have no one-way calls and no resends, and their `stop` closes no socket.

mod client;
pub(crate) mod handlers;
pub(crate) mod ready;
mod remote;
mod server;

pub use self::client::{ClientLayer, ClientLayerBuilder, ClientService};
pub use self::server::{ServerBody, ServerFuture, ServerLayer, ServerLayerBuilder, ServerService};
pub use crate::call::request::RequestBody;
pub use crate::call::response::{ResponseBody, ResponseFuture};
