//! `opentelemetry-otlp`, which takes only tonic's own channel, exporting through a Retune channel.

use std::error::Error;
use std::time::Duration;

use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_sdk::trace::SdkTracerProvider;
use retune::{Channel, Methods, Retry, Server};
use retune_tests::secs;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

/// Takes only an attempt that a channel has marked as a retry, which the exporter's own are not.
struct Collector(mpsc::UnboundedSender<String>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        if !request.metadata().contains_key("grpc-previous-rpc-attempts") {
            return Err(Status::unavailable("try again"));
        }
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|it| it.scope_spans);
        scopes.flat_map(|scope| scope.spans).for_each(|span| self.0.send(span.name).unwrap());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
async fn spans_reach_a_collector_under_the_channels_policy() -> Result<(), Box<dyn Error>> {
    let (sender, mut names) = mpsc::unbounded_channel();
    let service = TraceServiceServer::new(Collector(sender));
    let server = Server::builder().add_service(service).bind("127.0.0.1:0").await?;
    let collector = server.local_addr();

    let export = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    let channel = Channel::builder(collector)
        .methods(Methods::new().idempotent(export)?)
        .retry(Retry::BuiltIn(Default::default()))
        .timeout(Duration::from_secs(10))
        .build()?;
    let exporter = SpanExporter::builder().with_tonic().with_channel(channel.to_tonic()).build()?;

    // The batch processor exports from a thread of its own, which has no runtime.
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    provider.tracer("shop").in_span("checkout", |_| {});
    tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(secs(60))).await??;
    assert_eq!(names.try_recv()?, "checkout");
    Ok(())
}
