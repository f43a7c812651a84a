//! The metrics of gRFC A66 and A96, and Retune's own.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use prost::Message;
use retune::config::{FileSource, Registry};
use retune::{Chain, HedgeOptions, Limits, Methods, Retry, Shape, Telemetry};
use retune_tests::{EchoClient, GET, HOLD, Note, Rig, call, idle, millis, note, raw};
use tonic::Status;

use crate::steady;

pub struct Metrics {
    exporter: InMemoryMetricExporter,
    provider: SdkMeterProvider,
}

/// One series: its labels, how many values it has, and their sum.
type Series = (BTreeMap<String, String>, u64, f64);

impl Metrics {
    pub fn new() -> Self {
        let exporter = InMemoryMetricExporter::default();
        Self {
            provider: SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build(),
            exporter,
        }
    }

    pub fn telemetry(&self) -> Telemetry {
        Telemetry::new().metrics(&self.provider.meter("test"))
    }

    fn series(&self, name: &str) -> Vec<Series> {
        fn labels<'a>(pairs: impl Iterator<Item = &'a KeyValue>) -> BTreeMap<String, String> {
            pairs.map(|pair| (pair.key.to_string(), pair.value.to_string())).collect()
        }

        self.exporter.reset();
        self.provider.force_flush().unwrap();
        let exports = self.exporter.get_finished_metrics().unwrap();
        let mut metrics =
            exports.iter().flat_map(|it| it.scope_metrics()).flat_map(|it| it.metrics());
        let mut series: Vec<Series> = match metrics.find(|it| it.name() == name).map(|it| it.data())
        {
            None => Vec::new(),
            Some(AggregatedMetrics::U64(MetricData::Sum(sum))) => {
                sum.data_points().map(|it| (labels(it.attributes()), it.value(), 0.0)).collect()
            }
            Some(AggregatedMetrics::U64(MetricData::Gauge(gauge))) => {
                gauge.data_points().map(|it| (labels(it.attributes()), it.value(), 0.0)).collect()
            }
            Some(AggregatedMetrics::U64(MetricData::Histogram(values))) => values
                .data_points()
                .map(|it| (labels(it.attributes()), it.count(), it.sum() as f64))
                .collect(),
            Some(AggregatedMetrics::F64(MetricData::Histogram(values))) => values
                .data_points()
                .map(|it| (labels(it.attributes()), it.count(), it.sum()))
                .collect(),
            Some(other) => panic!("{name} is {other:?}"),
        };
        series.sort_by(|a, b| a.0.cmp(&b.0));
        series
    }

    fn label(&self, name: &str, label: &str) -> Vec<String> {
        self.series(name).into_iter().map(|(labels, ..)| labels[label].clone()).collect()
    }

    pub fn statuses(&self, name: &str) -> Vec<String> {
        self.label(name, "grpc.status")
    }

    /// Each series as `label=value`, in order.
    fn by(&self, name: &str, label: &str) -> Vec<String> {
        let series = self.series(name).into_iter();
        let mut values = Vec::from_iter(series.map(|it| format!("{}={}", it.0[label], it.1)));
        values.sort();
        values
    }

    fn totals(&self, name: &str) -> Vec<(u64, f64)> {
        self.series(name).into_iter().map(|(_, count, sum)| (count, sum)).collect()
    }
}

fn measured(metrics: &Metrics) -> Rig {
    Rig::with(|it| it.telemetry(metrics.telemetry()), |it| it.telemetry(metrics.telemetry()))
}

#[tokio::test(start_paused = true)]
async fn a_retried_call_is_one_call_and_several_attempts() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    rig.channel.control().set_retry(steady(3)).unwrap();
    rig.service.script(|it| if it.number < 3 { Err(Status::unavailable("busy")) } else { Ok(()) });
    let size = rig.get().await.unwrap().encoded_len() as f64;

    let labels =
        [("grpc.method", "echo.Echo/Get"), ("grpc.status", "OK"), ("grpc.target", "memory:80")];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    assert_eq!(metrics.series("grpc.client.call.duration"), [(labels, 1, 0.15)]);
    assert_eq!(metrics.totals("grpc.client.call.retries"), [(1, 2.0)]);
    assert_eq!(metrics.totals("grpc.client.call.retry_delay"), [(1, 0.15)]);
    assert_eq!(metrics.totals("grpc.client.call.transparent_retries"), []);
    for (unit, requests, replies) in
        [("client.attempt", "sent", "rcvd"), ("server.call", "rcvd", "sent")]
    {
        let sizes =
            |way| metrics.totals(&format!("grpc.{unit}.{way}_total_compressed_message_size"));
        assert_eq!(metrics.totals(&format!("grpc.{unit}.started")), [(3, 0.0)]);
        assert_eq!(metrics.statuses(&format!("grpc.{unit}.duration")), ["OK", "UNAVAILABLE"]);
        assert_eq!(sizes(requests), [(1, size), (2, 2.0 * size)]);
        assert_eq!(sizes(replies), [(1, size), (2, 0.0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backoff_in_which_the_call_ends_counts_as_retry_delay() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    rig.channel.control().set_retry(steady(3)).unwrap();
    rig.service.fail_with(Status::unavailable("busy"));
    tokio::time::timeout(millis(125), rig.get()).await.unwrap_err();
    assert_eq!(metrics.totals("grpc.client.call.retry_delay"), [(1, 0.125)]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_all_its_messages_and_no_retries() {
    let metrics = Metrics::new();
    let request = Note { payload: vec![0; 40_000], number: 10, ..Note::default() };
    let size = request.encoded_len() as f64;
    let rig = measured(&metrics);
    call(rig.channel.clone(), Shape::ServerStreaming, request).await.unwrap();
    assert_eq!(
        metrics.totals("grpc.client.attempt.rcvd_total_compressed_message_size"),
        [(1, 10.0 * size)]
    );
    assert_eq!(
        metrics.totals("grpc.server.call.sent_total_compressed_message_size"),
        [(1, 10.0 * size)]
    );
    assert_eq!(metrics.totals("grpc.client.call.retries"), []);
}

#[tokio::test(start_paused = true)]
async fn a_one_way_calls_late_failure_reaches_the_metrics() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    rig.service.fail_with(Status::not_found("no"));
    rig.client().tell(note("hello")).await.unwrap();
    rig.drained().await;
    assert_eq!(metrics.statuses("grpc.client.call.duration"), ["NOT_FOUND"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_labels_undeclared_methods_other() {
    let metrics = Metrics::new();
    let rig = Rig::with(|it| it.methods(Methods::new()).telemetry(metrics.telemetry()), |it| it);
    rig.get().await.unwrap();
    assert_eq!(metrics.label("grpc.server.call.started", "grpc.method"), ["other"]);
}

#[tokio::test(start_paused = true)]
async fn a_resend_is_a_transparent_retry_and_no_attempt() {
    let (metrics, refuse) = (Metrics::new(), AtomicBool::new(true));
    let channel = raw::channel(move |_, mut respond| {
        if refuse.swap(false, Ordering::Relaxed) {
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        } else {
            raw::begin(&mut respond).send_trailers(raw::fields(&[("grpc-status", "5")])).unwrap();
        }
        async {}
    });
    let channel = channel.telemetry(metrics.telemetry()).build().unwrap();
    EchoClient::new(channel).put(note("hello")).await.unwrap_err();
    assert_eq!(metrics.totals("grpc.client.call.transparent_retries"), [(1, 1.0)]);
    assert_eq!(metrics.totals("grpc.client.attempt.started"), [(1, 0.0)]);
    assert_eq!(metrics.label("grpc.client.attempt.started", "grpc.target"), ["dns:///raw:80"]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_an_attempt_and_no_retry() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    let hedged = Retry::Hedged(HedgeOptions { max_attempts: 3, ..Default::default() });
    rig.channel.control().set_retry(hedged).unwrap();
    rig.get().await.unwrap();
    let call = rig.spawn(Shape::Unary, HOLD);
    for _ in 0..3 {
        rig.service.hold.reached().await;
    }
    rig.service.hold.release();
    call.await.unwrap().unwrap();

    assert_eq!(metrics.totals("grpc.client.call.hedges"), [(1, 2.0)]);
    assert_eq!(metrics.totals("grpc.client.call.retries"), []);
    assert_eq!(metrics.totals("grpc.client.call.retry_delay"), [(2, 0.0)]);
    assert_eq!(metrics.by("grpc.client.attempt.duration", "grpc.status"), ["CANCELLED=2", "OK=2"]);
}

#[tokio::test(start_paused = true)]
async fn the_generation_is_reported_with_its_label() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    assert_eq!(metrics.by("retune.generation", "retune.side"), ["client=1", "server=1"]);
    rig.server.control().update(|policy| policy.label = Some("old".to_owned())).unwrap();
    for label in ["first", "second"] {
        rig.channel.control().update(|policy| policy.label = Some(label.to_owned())).unwrap();
        metrics.series("retune.generation");
    }
    assert_eq!(metrics.by("retune.generation", "retune.label"), ["old=2", "second=3"]);
}

#[tokio::test(start_paused = true)]
async fn like_channels_are_reported_apart_and_only_while_they_live() {
    let (metrics, witness) = (Metrics::new(), Arc::new(retune::stock::Audit::new()));
    let telemetry = metrics.telemetry();
    let channel = || Rig::with(|it| it, |it| it.telemetry(telemetry.clone()));
    let (kept, dropped) = (channel(), channel());
    dropped.channel.control().set_interceptors(Chain::new().with(witness.clone())).unwrap();
    assert_eq!(metrics.by("retune.generation", "grpc.target"), ["memory:80=1", "memory:80=2"]);
    assert_eq!(metrics.series("retune.client.retries.lost").len(), 2);

    drop(dropped);
    idle().await;
    assert_eq!(Arc::strong_count(&witness), 1);
    assert_eq!(metrics.by("retune.generation", "grpc.target"), ["memory:80=1"]);
    assert_eq!(metrics.series("retune.client.retries.lost").len(), 1);
    drop(kept);
    idle().await;
    assert_eq!(metrics.series("retune.generation"), []);
}

#[tokio::test(start_paused = true)]
async fn refusals_are_counted_by_scope_and_outlast_their_limit() {
    let metrics = Metrics::new();
    let (rig, one) = (measured(&metrics), Limits { concurrency: Some(1), ..Default::default() });
    let control = rig.server.control();
    control.set_limits(Limits { concurrency: Some(9), ..one }).unwrap();
    control.update(|policy| policy.rule(GET).set_limits(one)).unwrap();
    let held = rig.hold(Shape::Unary).await;
    for _ in 0..2 {
        rig.get().await.unwrap_err();
    }
    let refused = || metrics.by("retune.server.calls.refused", "retune.scope");
    assert_eq!(refused(), ["*=0", "/echo.Echo/Get=2"]);

    rig.get().await.unwrap_err();
    held.abort();
    rig.drained().await;
    for _ in 0..2 {
        control.update(|policy| *policy = Default::default()).unwrap();
    }
    assert_eq!(refused(), ["/echo.Echo/Get=3"]);
}

#[tokio::test(start_paused = true)]
async fn the_current_limit_and_the_busiest_keys_are_measured() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    let keyed = retune::KeyedLimits::new(retune::LimitKey::Metadata("x-tenant".into()));
    let limit = |policy: &mut retune::ServerPolicy| {
        (policy.limits.concurrency, policy.keyed_limits) = (Some(1), Some(keyed.clone()));
    };
    rig.server.control().update(limit).unwrap();
    let _held = rig.hold(retune::Shape::Unary).await;
    let mut request = tonic::Request::new(Note::default());
    request.metadata_mut().insert("x-tenant", "acme".parse().unwrap());
    rig.client().get(request).await.unwrap_err();
    for (name, expected) in [("concurrency", "*=1"), ("running", "*=1"), ("waiting", "*=0")] {
        assert_eq!(metrics.by(&format!("retune.limit.{name}"), "retune.scope"), [expected]);
    }
    assert_eq!(metrics.by("retune.limit.key.open", "retune.key"), ["=1", "acme=0"]);
    assert_eq!(metrics.by("retune.limit.key.calls", "retune.key"), ["=1", "acme=1"]);
    assert_eq!(metrics.by("retune.limit.key.refused", "retune.key"), ["=0", "acme=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_too_large_to_hold_is_a_lost_retry() {
    let metrics = Metrics::new();
    let rig = measured(&metrics);
    rig.channel.control().set_retry(steady(3)).unwrap();
    rig.get().await.unwrap();
    assert_eq!(metrics.by("retune.client.retries.lost", "retune.side"), ["client=0"]);
    rig.client().get(Note { payload: vec![0; 5 << 20], ..Note::default() }).await.unwrap_err();
    assert_eq!(metrics.by("retune.client.retries.lost", "retune.side"), ["client=1"]);
}

#[tokio::test]
async fn a_source_reports_rejected_documents_and_being_stale_or_unreachable() {
    let (metrics, directory) = (Metrics::new(), tempfile::tempdir().unwrap());
    let rig = Rig::with(|it| it, |it| it.telemetry(metrics.telemetry()));
    let (path, draft) = (directory.path().join("policy"), directory.path().join("draft"));
    let write = |document: &str| {
        fs::write(&draft, document).and_then(|()| fs::rename(&draft, &path)).unwrap();
    };
    let figures = || {
        let names = ["documents.rejected", "sources.stale", "sources.unreachable"];
        names.map(|name| metrics.series(&format!("retune.{name}"))[0].1)
    };
    write("version = 1\ninterceptors = []");
    let source = FileSource::new(&path).settle(millis(1));
    let source = source.attach(&rig.channel.control(), &Registry::new()).await.unwrap();
    let mut status = source.subscribe();
    assert_eq!(figures(), [0, 0, 0]);

    write("version = 1\ninterceptors = ['unknown']");
    status.wait_for(|status| status.stale).await.unwrap();
    assert_eq!(figures(), [1, 1, 0]);
    write("version = 1\ntimeout = '1s'\ninterceptors = []");
    status.wait_for(|status| !status.stale).await.unwrap();
    assert_eq!(figures(), [1, 0, 0]);

    fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();
    status.wait_for(|status| status.outage.is_some()).await.unwrap();
    assert_eq!(figures()[2], 1);
    source.stop().await;
    assert_eq!(figures()[1..], [0, 0]);
}
