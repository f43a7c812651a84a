//! Spans, events and trace context.

use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use retune::{Chain, Shape, Telemetry};
use retune_tests::{Checkpoint, Logs, Rig, Side, on_both_sides, secs};
use tonic::Status;
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::{always, steady};

on_both_sides!(
    an_update_just_after_entry_changes_neither_the_chain_nor_the_reported_generation,
    the_empty_policy_reports_its_generation_too,
    each_publication_and_rejection_is_an_event,
);

fn traced(side: Side) -> Rig {
    match side {
        Side::Client => Rig::with(|server| server, |channel| channel.telemetry(Telemetry::new())),
        Side::Server => Rig::with(|server| server.telemetry(Telemetry::new()), |channel| channel),
    }
}

/// The fields of each closed span with this name, without the `otel.*` ones.
fn closed(logs: &Logs, name: &str) -> Vec<String> {
    let fields = |line: &str| {
        let (_, innermost) = line.split_once("}: retune")?.0.rsplit_once("grpc.")?;
        let fields = innermost.strip_prefix(name)?.strip_prefix('{')?.split(' ');
        Some(
            fields
                .filter(|field| !field.starts_with("otel."))
                .collect::<Vec<_>>()
                .join(" ")
                .replace('"', ""),
        )
    };
    logs.lines_with(": close").iter().filter_map(|line| fields(line)).collect()
}

async fn an_update_just_after_entry_changes_neither_the_chain_nor_the_reported_generation(
    side: Side,
) {
    let (rig, logs, checkpoint) = (traced(side), Logs::capture(), Checkpoint::default());
    let a = rig.journal.step("A").waiting_before(&checkpoint);
    rig.set_interceptors(side, Chain::new().with(a).with(rig.journal.step("B"))).unwrap();
    let held = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;
    rig.set_chain(side, "X");
    checkpoint.release();
    held.await.unwrap().unwrap();
    rig.get().await.unwrap();

    assert_eq!(rig.journal.take(), "A B B:Ok A:Ok X X:Ok");
    let name = format!("{side:?}").to_lowercase();
    let call =
        |generation| format!("side={name} method=echo.Echo/Get generation={generation} status=OK");
    assert_eq!(closed(&logs, "call"), [call(2), call(3)]);
    if side == Side::Client {
        let attempts = ["attempt=1 generation=2 status=OK", "attempt=1 generation=3 status=OK"];
        assert_eq!(closed(&logs, "attempt"), attempts);
    }
}

async fn the_empty_policy_reports_its_generation_too(side: Side) {
    let (rig, logs) = (traced(side), Logs::capture());
    rig.set_chain(side, "A");
    rig.set_chain(side, "");
    rig.hold(Shape::Duplex).await.abort();
    rig.drained().await;
    assert!(closed(&logs, "call")[0].ends_with("generation=3 status=CANCELLED"));
}

async fn each_publication_and_rejection_is_an_event(side: Side) {
    let (rig, logs) = (Rig::new(), Logs::capture());
    rig.set_chain(side, "Audit");
    rig.set_timeout(side, Some(secs(0))).unwrap_err();
    rig.get().await.unwrap();

    let [published, rejected] = &logs.lines_with("retune")[..] else {
        panic!("with telemetry off, no spans")
    };
    assert!(published.contains("published a policy") && published.contains("generation=2"));
    assert!(published.contains(r#"interceptors: ["Audit"]"#), "{published}");
    assert!(rejected.contains("WARN") && rejected.contains("`timeout` must be above zero"));
}

#[tokio::test(start_paused = true)]
async fn every_attempt_has_a_span_with_its_calls_generation() {
    let (rig, logs) = (traced(Side::Client), Logs::capture());
    let control = rig.channel.control();
    control.set_retry(steady(3)).unwrap();
    rig.service.script(move |arrival| {
        control.set_retry(always(1, 0)).unwrap();
        if arrival.number < 3 { Err(Status::unavailable("busy")) } else { Ok(()) }
    });
    rig.get().await.unwrap();
    let expected = [
        "attempt=1 generation=2 status=UNAVAILABLE",
        "attempt=2 generation=2 status=UNAVAILABLE",
        "attempt=3 generation=2 status=OK",
    ];
    assert_eq!(closed(&logs, "attempt"), expected);
}

#[tokio::test(start_paused = true)]
async fn the_servers_span_continues_the_clients_attempt() {
    let _every_call_site_enabled = Logs::capture();
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let subscriber =
        tracing_subscriber::registry().with(layer).with(tracing::level_filters::LevelFilter::INFO);
    let _subscribed = tracing::subscriber::set_default(subscriber);
    let rig = Rig::with(
        |server| server.telemetry(Telemetry::new()),
        |channel| channel.telemetry(Telemetry::new()),
    );
    rig.get().instrument(tracing::info_span!("checkout")).await.unwrap();
    rig.drained().await;

    let spans = exporter.get_finished_spans().unwrap();
    let mut span = spans.iter().find(|span| span.span_kind == SpanKind::Server).unwrap();
    let (trace, mut lineage) = (span.span_context.trace_id(), Vec::new());
    while let Some(parent) =
        spans.iter().find(|it| it.span_context.span_id() == span.parent_span_id)
    {
        assert_eq!(parent.span_context.trace_id(), trace);
        lineage.push(&*parent.name);
        span = parent;
    }
    assert_eq!(lineage, ["grpc.attempt", "echo.Echo/Get", "checkout"]);
    assert!(
        rig.service.arrivals()[0]
            .header("traceparent")
            .unwrap()
            .starts_with(&format!("00-{trace}-"))
    );
}
