//! A client's policy over another transport.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service};

use super::remote::{Checked, Checking, Remote};
use super::{ResponseBody, ResponseFuture};
use crate::call::Dispatcher;
use crate::engine::CarrierInfo;
use crate::interceptor::Side;
use crate::setup::{Setup, policy_setters};
use crate::{BoxError, Control, Error};

/// Applies a client's policy over tonic's `Channel`, or any service like it. All the services
/// that one layer wraps share its policy.
///
/// ```
/// use retune::ClientLayer;
/// use tower::Layer;
/// # use retune_protos::orders::orders_client::OrdersClient;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = tonic::transport::Channel::from_static("http://127.0.0.1:50051").connect_lazy();
/// let layer = ClientLayer::builder().build()?;
/// let orders = OrdersClient::new(layer.layer(transport));
/// layer.control().set_timeout(Some(std::time::Duration::from_secs(2)))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ClientLayer(Arc<Dispatcher>);

impl ClientLayer {
    /// Starts to describe a layer.
    pub fn builder() -> ClientLayerBuilder {
        ClientLayerBuilder::default()
    }

    /// The handle that changes this layer's policy.
    pub fn control(&self) -> Control {
        Control::new(&self.0.engine)
    }

    /// Refuses updates and new calls, and gives running calls `grace` to end. The rest fail with
    /// UNAVAILABLE: at once under interceptors, and otherwise when next polled.
    pub async fn stop(&self, grace: Duration) {
        self.0.engine.stop(grace, async {}, async {}).await;
    }
}

impl fmt::Debug for ClientLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClientLayer").field(&self.control()).finish()
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = ClientService<S>;

    fn layer(&self, transport: S) -> ClientService<S> {
        ClientService { dispatcher: Arc::clone(&self.0), transport: Remote(transport) }
    }
}

/// Describes a [`ClientLayer`].
#[derive(Debug, Default)]
#[must_use]
pub struct ClientLayerBuilder {
    setup: Setup,
    target: Option<Arc<str>>,
}

impl ClientLayerBuilder {
    policy_setters!(client);

    /// The `grpc.target` label in metrics. The default is `other`.
    pub fn target_name(mut self, name: &str) -> Self {
        self.target = Some(name.into());
        self
    }

    /// Checks the first policy.
    pub fn build(self) -> Result<ClientLayer, Error> {
        let target = self.target.unwrap_or_else(|| "other".into());
        self.setup
            .build(Side::Client, CarrierInfo { target, ..Default::default() })
            .map(ClientLayer)
    }
}

/// A transport under a [`ClientLayer`]. It is always ready, and waits for the transport inside
/// each call.
#[derive(Clone)]
pub struct ClientService<S> {
    dispatcher: Arc<Dispatcher>,
    transport: Remote<S>,
}

impl<S, B> Service<Request<Body>> for ClientService<S>
where
    S: Service<
            Request<Body>,
            Response = Response<B>,
            Error: Into<BoxError>,
            Future: Send + 'static,
        >,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<ResponseBody<Checked<B>>>;
    type Error = Status;
    type Future = ResponseFuture<Checking<S::Future, B>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.dispatcher.send(&mut self.transport, request)
    }
}

impl<S: fmt::Debug> fmt::Debug for ClientService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClientService").field(&self.transport.0).finish()
    }
}
