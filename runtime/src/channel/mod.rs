//! The client: the policy code over Retune's own transport.

mod builder;
mod http_channel;
mod options;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::Service;

pub use self::builder::ChannelBuilder;
pub use self::http_channel::HttpChannel;
use crate::call::{Dispatcher, ResponseBody, ResponseFuture};
use crate::transport::client::{Download, Sending, Transport};
use crate::{Control, Target};

/// Takes the place of tonic's `Channel` under any generated client. Clones are cheap, and share
/// connections and policy.
///
/// ```no_run
/// # use std::time::Duration;
/// # use retune_protos::orders::{OrderId, orders_client::OrdersClient};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let channel = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let mut orders = OrdersClient::new(channel.clone());
/// channel.control().set_timeout(Some(Duration::from_secs(2)))?;
/// orders.get(OrderId { id: 7 }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Channel {
    dispatcher: Arc<Dispatcher>,
    pub(crate) transport: Transport,
}

impl Channel {
    /// Starts to describe a channel. [`Target`] lists the forms that `target` can take.
    pub fn builder(target: impl Into<Target>) -> ChannelBuilder {
        ChannelBuilder::new(target.into())
    }

    /// The handle that changes this channel's policy.
    pub fn control(&self) -> Control {
        Control::new(&self.dispatcher.engine)
    }

    /// Connects now rather than on first use, and fails as a call would.
    pub async fn connect(&self) -> Result<(), Status> {
        self.transport.connect().await
    }

    /// Refuses updates and new calls, gives running calls `grace` to end, then fails the rest with
    /// UNAVAILABLE and closes every connection. Interceptors get 5 s more to unwind.
    ///
    /// Once polled, a stop runs to its end even if this future is dropped.
    pub async fn stop(&self, grace: Duration) {
        let transport = self.transport.clone();
        self.dispatcher.engine.stop(grace, async {}, async move { transport.cut().await }).await;
    }

    /// Whether `path` is declared idempotent and unary.
    #[cfg(feature = "tonic-channel")]
    pub(crate) fn is_retryable(&self, path: &str) -> bool {
        self.dispatcher.engine.shared.methods.traits(path).is_retryable()
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<ResponseBody<Download>>;
    type Error = Status;
    type Future = ResponseFuture<Sending>;

    /// Always ready, because stubs report any error from here as UNKNOWN. A call does its waiting.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.dispatcher.send(&mut self.transport, request)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel")
            .field("target", &self.dispatcher.engine.shared.carrier.target)
            .finish_non_exhaustive()
    }
}
