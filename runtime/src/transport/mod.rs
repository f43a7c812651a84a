//! gRPC over h2, for both sides. Nothing here knows of generations or interceptors.

mod byte_budget;
pub(crate) mod client;
mod events;
pub(crate) mod frame_observer;
pub(crate) mod http2;
mod inbox;
mod keepalive;
pub mod memory;
mod metadata;
mod outbox;
mod pump;
pub(crate) mod server;
mod settings;
mod tcp;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg_attr(not(feature = "tls"), allow(dead_code, reason = "only TLS makes any trust"))]
pub(crate) mod trust;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::keepalive::Keepalive;
pub use self::settings::Http2;
use self::tcp::Tcp;
use crate::rt;

/// Any byte stream that can carry a connection.
pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

pub(crate) type BoxIo = Box<dyn Io>;

/// `duration`, moved at random by up to `ratio` of it either way.
fn jitter(duration: Duration, ratio: f64) -> Duration {
    let backoff =
        retune_core::budget::Backoff { initial: duration, max: Duration::MAX, jitter_ratio: ratio };
    backoff.delay(0, rt::random())
}
