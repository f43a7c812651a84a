//! A generation says how much telemetry its calls give.

use retune::{Policy, Shape, Telemetry, TelemetryLevel};
use retune_tests::node::{assert_invalid, put};
use retune_tests::{GET, Logs, Rig};

#[tokio::test(start_paused = true)]
async fn a_policy_turns_spans_on_for_one_method_with_nothing_on_the_builder() {
    let (logs, rig) = (Logs::capture(), Rig::new());
    let spans = |policy: &mut Policy| policy.rule(GET).telemetry = Some(TelemetryLevel::Spans);
    rig.channel.control().update(spans).unwrap();
    put(&rig.channel).await.unwrap();
    assert_eq!(logs.lines_with("grpc.call").len(), 0);
    rig.get().await.unwrap();
    assert_eq!(logs.lines_with("grpc.attempt").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn turning_telemetry_off_spares_the_calls_that_are_open() {
    let logs = Logs::capture();
    let rig = Rig::with(|server| server.telemetry(Telemetry::new()), |channel| channel);
    let held = rig.hold(Shape::Unary).await;
    rig.server.control().update(|policy| policy.telemetry = Some(TelemetryLevel::Off)).unwrap();
    rig.get().await.unwrap();
    rig.service.hold.release();
    held.await.unwrap().unwrap();
    rig.drained().await;
    let spans = logs.lines_with("grpc.call");
    assert!(spans.len() == 1 && spans[0].contains("generation=1"), "{spans:?}");
}

#[tokio::test(start_paused = true)]
async fn metrics_with_no_meter_are_refused() {
    let control = Rig::new().channel.control();
    let metrics = Some(TelemetryLevel::Metrics);
    assert_invalid(control.update(|it| it.telemetry = metrics), "a `Telemetry` with metrics");
    assert_invalid(control.update(|it| it.rule(GET).telemetry = metrics), GET);
    assert_eq!(control.generation(), 1);
}
