//! gRPC's interop server on Retune's transport, with reflection. It serves until interrupted.
//!
//! ```text
//! interop-server --port=N [--host=127.0.0.1] [--full_policy]
//!                [--use_tls --tls_cert_file=PEM --tls_key_file=PEM]
//! ```
//!
//! The first line of output is the port, which `--port=0` leaves to the system.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use retune::tls::{Identity, ServerTls};
use retune::{Chain, Methods, Route, Server, Telemetry};
use retune_tests::interop::compression::{self, Marks};
use retune_tests::interop::proto::test_service_server::{TestService, TestServiceServer};
use retune_tests::interop::proto::*;
use retune_tests::interop::{ECHO_INITIAL, ECHO_TRAILING, Failure, Flags, Narrate, zeros};
use retune_tests::pki;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let flags =
        Flags::parse(&["port", "host", "full_policy", "use_tls", "tls_cert_file", "tls_key_file"])?;
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS);
    let mut server = Server::builder()
        .add_service(TestServiceServer::new(Interop).accept_compressed(Gzip))
        .add_service(reflection.build_v1()?)
        .layer(tower::layer::layer_fn(|services: Route| {
            tower::service_fn(move |request| mark_compression(services.clone(), request))
        }));
    if flags.is_on("use_tls")? {
        let (chain, key) = (flags.file("tls_cert_file")?, flags.file("tls_key_file")?);
        let identity = Identity::from_pem(pki::provider(), &chain, &key)?;
        server = server.tls(ServerTls::new(&identity)?);
    }
    if flags.is_on("full_policy")? {
        server = server
            .methods(Methods::from_descriptors(DESCRIPTORS)?)
            .interceptors(Chain::new().with(Narrate))
            .timeout(Duration::from_secs(60))
            .telemetry(Telemetry::new());
    }
    let host = flags.get("host").unwrap_or("127.0.0.1");
    let server = server.bind(format!("{host}:{}", flags.require("port")?)).await?;
    println!("{}", server.local_addr().port());
    tokio::signal::ctrl_c().await?;
    server.stop(Duration::from_secs(5)).await;
    Ok(())
}

/// Shows a handler which requests were compressed, and compresses the replies that it marks.
async fn mark_compression(
    services: Route,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let received = Marks::default();
    let mut request = request.map(|body| compression::watch(body, &received));
    request.extensions_mut().insert(received);
    let (mut head, body) = echo_metadata(services, request).await?.into_parts();
    let body = compression::apply(head.extensions.get(), &mut head.headers, body);
    Ok(http::Response::from_parts(head, body))
}

/// A layer, because tonic's handlers cannot add trailers to a call that succeeds.
async fn echo_metadata(
    services: Route,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let [initial, trailing] = [ECHO_INITIAL, ECHO_TRAILING].map(|name| {
        let value = request.headers().get(name)?.clone();
        Some((http::HeaderName::from_static(name), value))
    });
    let mut response = services.oneshot(request).await?;
    response.headers_mut().extend(initial);
    Ok(response.map(|body| match trailing {
        None => body,
        Some(field) => {
            Body::new(body.with_trailers(async { Some(Ok([field].into_iter().collect())) }))
        }
    }))
}

struct Interop;

type Reply<T> = Result<Response<T>, Status>;
type Outputs = BoxStream<'static, Result<StreamingOutputCallResponse, Status>>;

fn fail_if_asked(status: Option<EchoStatus>) -> Result<(), Status> {
    let failure = status.filter(|status| status.code != 0);
    failure.map_or(Ok(()), |status| Err(Status::new(status.code.into(), status.message)))
}

/// Call it once for each request message, in order.
fn check_compression(received: &Marks, expected: Option<BoolValue>) -> Result<(), Status> {
    match (received.next(), expected) {
        (Some(false), Some(BoolValue { value: true })) => {
            Err(Status::invalid_argument("the request was expected to be compressed"))
        }
        _ => Ok(()),
    }
}

fn received<T>(request: &Request<T>) -> Marks {
    request.extensions().get().cloned().expect("the layer adds them")
}

fn compressing<T>(reply: T, asked: impl IntoIterator<Item = Option<BoolValue>>) -> Response<T> {
    let marks: Vec<_> = asked.into_iter().map(|asked| asked.unwrap_or_default().value).collect();
    let mut response = Response::new(reply);
    if marks.contains(&true) {
        response.extensions_mut().insert(Marks::from_iter(marks));
    }
    response
}

async fn outputs(request: StreamingOutputCallRequest) -> Result<Outputs, Status> {
    fail_if_asked(request.response_status)?;
    let outputs = stream::iter(request.response_parameters).then(|asked| async move {
        tokio::time::sleep(Duration::from_micros(asked.interval_us.max(0) as u64)).await;
        Ok(StreamingOutputCallResponse { payload: zeros(asked.size) })
    });
    Ok(outputs.boxed())
}

#[tonic::async_trait]
impl TestService for Interop {
    type StreamingOutputCallStream = Outputs;
    type FullDuplexCallStream = Outputs;

    async fn empty_call(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn unary_call(&self, request: Request<SimpleRequest>) -> Reply<SimpleResponse> {
        check_compression(&received(&request), request.get_ref().expect_compressed)?;
        let request = request.into_inner();
        fail_if_asked(request.response_status)?;
        let reply = SimpleResponse { payload: zeros(request.response_size) };
        Ok(compressing(reply, [request.response_compressed]))
    }

    async fn streaming_output_call(
        &self,
        request: Request<StreamingOutputCallRequest>,
    ) -> Reply<Outputs> {
        let asked = request.get_ref().response_parameters.clone();
        let replies = outputs(request.into_inner()).await?;
        Ok(compressing(replies, asked.iter().map(|asked| asked.compressed)))
    }

    async fn streaming_input_call(
        &self,
        request: Request<Streaming<StreamingInputCallRequest>>,
    ) -> Reply<StreamingInputCallResponse> {
        let received = received(&request);
        let (mut inputs, mut aggregated_payload_size) = (request.into_inner(), 0);
        while let Some(input) = inputs.message().await? {
            check_compression(&received, input.expect_compressed)?;
            aggregated_payload_size += input.payload.unwrap_or_default().body.len() as i32;
        }
        Ok(Response::new(StreamingInputCallResponse { aggregated_payload_size }))
    }

    async fn full_duplex_call(
        &self,
        request: Request<Streaming<StreamingOutputCallRequest>>,
    ) -> Reply<Outputs> {
        Ok(Response::new(request.into_inner().and_then(outputs).try_flatten().boxed()))
    }
}
