//! The engine under test, which is reached through either side's public layer.

use std::time::Duration;

use http::Request;
use retune::{ClientLayer, Control, Error, Methods, Policy, ServerLayer, ServerPolicy};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer as _, ServiceExt};

use super::caller::Caller;
use super::executor::Work;
use super::service::Service;

pub(super) type Build<P> = fn(Methods) -> Result<(Layer, Control<P>), Error>;

#[derive(Clone)]
pub(super) enum Layer {
    Client(ClientLayer),
    Server(ServerLayer),
}

pub(super) fn client(methods: Methods) -> Result<(Layer, Control<Policy>), Error> {
    let layer = ClientLayer::builder().methods(methods).build()?;
    Ok((Layer::Client(layer.clone()), layer.control()))
}

pub(super) fn server(methods: Methods) -> Result<(Layer, Control<ServerPolicy>), Error> {
    let layer = ServerLayer::builder().methods(methods).build()?;
    Ok((Layer::Server(layer.clone()), layer.control()))
}

impl Layer {
    /// Makes a call when first polled, and reads it to its status.
    pub(super) fn call(
        &self,
        caller: Caller,
        service: Service,
        request: Request<Body>,
    ) -> Work<Status> {
        match self {
            Self::Client(layer) => Box::pin(caller.read(layer.layer(service).oneshot(request))),
            Self::Server(layer) => Box::pin(caller.read(layer.layer(service).oneshot(request))),
        }
    }

    pub(super) fn stop(&self, grace: Duration) -> Work<()> {
        match self.clone() {
            Self::Client(layer) => Box::pin(async move { layer.stop(grace).await }),
            Self::Server(layer) => Box::pin(async move { layer.stop(grace).await }),
        }
    }
}
