//! The engine under test, which is reached through either side's public layer.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use retune::{ClientLayer, Control, Error, Methods, Policy, ServerLayer, ServerPolicy};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer as _, ServiceExt};

use super::service::{BoxError, GRPC, Service, frame};

pub(super) type Work<T> = Pin<Box<dyn Future<Output = T>>>;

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
    pub(super) fn call(&self, service: Service, request: Request<Body>) -> Work<Status> {
        match self {
            Self::Client(layer) => Box::pin(status(layer.layer(service).oneshot(request))),
            Self::Server(layer) => Box::pin(status(layer.layer(service).oneshot(request))),
        }
    }

    pub(super) fn stop(&self, grace: Duration) -> Work<()> {
        match self.clone() {
            Self::Client(layer) => Box::pin(async move { layer.stop(grace).await }),
            Self::Server(layer) => Box::pin(async move { layer.stop(grace).await }),
        }
    }
}

/// The request that a generated stub would send.
pub(super) fn request(
    path: &str,
    request: tonic::Request<Bytes>,
) -> Result<Request<Body>, http::Error> {
    let (metadata, extensions, message) = request.into_parts();
    let mut request = Request::post(path).body(Body::new(frame(&message)))?;
    (*request.headers_mut(), *request.extensions_mut()) = (metadata.into_headers(), extensions);
    request.headers_mut().insert(CONTENT_TYPE, GRPC);
    request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
    Ok(request)
}

async fn status<B, E>(response: impl Future<Output = Result<Response<B>, E>>) -> Status
where
    B: BodyExt<Error: Into<BoxError>>,
    E: Into<BoxError>,
{
    let read = async {
        let (head, body) = response.await.map_err(Into::into)?.into_parts();
        let body = body.collect().await.map_err(Into::into)?;
        let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
        status.ok_or_else(|| BoxError::from("the response has no status"))
    };
    read.await.unwrap_or_else(Status::from_error)
}
