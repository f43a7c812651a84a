//! HTTP/2, as the transport uses it. No other module names the `h2` crate.

pub(super) mod client;
mod error;
pub(super) mod server;
mod stream;

pub(crate) use h2::Reason;

pub(crate) use self::error::{Cause, Error};
pub(super) use self::stream::{Pings, RecvStream, SendStream};
