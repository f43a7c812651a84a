//! Spans, events and trace context.

use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use retune::{Chain, Shape, Telemetry};
use retune_tests::{Arrival, Checkpoint, Logs, Rig, Side, note, on_both_sides, secs};
use tonic::{Request, Status};
use tracing::Instrument;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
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
    let subscriber = tracing_subscriber::registry().with(layer).with(LevelFilter::INFO);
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

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

/// Where the filter `myapp=info` is, which hides Retune's spans.
#[derive(Clone, Copy, Debug)]
enum Filter {
    Nowhere,
    Global,
    /// On the OpenTelemetry layer alone, so that the spans exist and it does not see them.
    PerLayer,
}

const FILTERS: [Filter; 3] = [Filter::Nowhere, Filter::Global, Filter::PerLayer];

/// Exports this thread's spans until the guard is dropped.
fn export(filter: Filter) -> (InMemorySpanExporter, impl Sized) {
    let every_call_site_enabled = Logs::capture();
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let ours = || Targets::new().with_target("myapp", LevelFilter::INFO);
    let (global, per_layer) = match filter {
        Filter::Nowhere => {
            let all = || ours().with_target("retune", LevelFilter::INFO);
            (all(), all())
        }
        Filter::Global => (ours(), ours()),
        Filter::PerLayer => (Targets::new().with_default(LevelFilter::INFO), ours()),
    };
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let subscriber = tracing_subscriber::registry()
        .with(layer.with_filter(per_layer))
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::sink))
        .with(global);
    (exporter, (tracing::subscriber::set_default(subscriber), every_call_site_enabled))
}

/// The trace and the span that an arrival names.
fn parent_of(arrival: &Arrival) -> (&str, &str) {
    let parent = arrival.header("traceparent").expect("a traceparent");
    (&parent[3..35], &parent[36..52])
}

/// Sends a traced call to a server, which makes a call of its own inside `span`, and returns that.
async fn relayed(tracestate: &[&str], span: fn() -> tracing::Span) -> Arrival {
    let (above, below) = (traced(Side::Server), traced(Side::Client));
    let onward = below.client();
    let relay = retune::from_fn("relay", move |call, next| {
        let mut onward = onward.clone();
        Box::pin(async move {
            onward.get(note("hello")).instrument(span()).await?;
            next.run(call).await
        })
    });
    above.set_interceptors(Side::Server, Chain::new().with(relay)).unwrap();
    let mut request = Request::new(note("hello"));
    let metadata = request.metadata_mut();
    metadata.insert("traceparent", format!("00-{TRACE}-{CALLER}-01").parse().unwrap());
    for field in tracestate {
        metadata.append("tracestate", field.parse().unwrap());
    }
    above.client().get(request).await.unwrap();
    below.service.arrivals().remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_client_sends_the_applications_trace_under_any_filter() {
    for filter in FILTERS {
        let ((exporter, _exporting), rig) = (export(filter), traced(Side::Client));
        rig.get().instrument(tracing::info_span!(target: "myapp", "checkout")).await.unwrap();
        rig.drained().await;

        let name = if let Filter::Nowhere = filter { "grpc.attempt" } else { "checkout" };
        let spans = exporter.get_finished_spans().unwrap();
        let sender = &spans.iter().find(|span| span.name == name).unwrap().span_context;
        let (trace, span) = (sender.trace_id().to_string(), sender.span_id().to_string());
        assert_eq!(parent_of(&rig.service.arrivals()[0]), (&*trace, &*span), "{filter:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_visible_span_passes_its_callers_on() {
    for filter in [Filter::Global, Filter::PerLayer] {
        let _exporting = export(filter);
        let arrival = relayed(&[], tracing::Span::none).await;
        assert_eq!(parent_of(&arrival), (TRACE, CALLER), "{filter:?}");
        assert_eq!(arrival.header("tracestate"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn the_applications_span_on_a_server_joins_the_callers_trace_under_any_filter() {
    for filter in FILTERS {
        let (exporter, _exporting) = export(filter);
        let arrival = relayed(&[], || tracing::info_span!(target: "myapp", "lookup")).await;

        let spans = exporter.get_finished_spans().unwrap();
        let lookup = spans.iter().find(|span| span.name == "lookup").unwrap();
        assert_eq!(lookup.span_context.trace_id().to_string(), TRACE, "{filter:?}");
        assert_eq!(parent_of(&arrival).0, TRACE, "{filter:?}");
        if !matches!(filter, Filter::Nowhere) {
            assert_eq!(lookup.parent_span_id.to_string(), CALLER, "{filter:?}");
            assert_eq!(parent_of(&arrival).1, lookup.span_context.span_id().to_string());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_span_around_the_whole_server_does_not_take_the_callers_place() {
    for filter in FILTERS {
        let _exporting = export(filter);
        let _around_every_task = tracing::info_span!(target: "myapp", "main").entered();
        assert_eq!(parent_of(&relayed(&[], tracing::Span::none).await).0, TRACE, "{filter:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn several_tracestate_fields_are_joined_in_order() {
    for filter in FILTERS {
        let _exporting = export(filter);
        let arrival = relayed(&["a=1, b=2", "", "c=3"], tracing::Span::none).await;
        assert_eq!(arrival.header("tracestate"), Some("a=1,b=2,c=3"), "{filter:?}");
    }
}
