//! Policy for one service or one method.

use std::time::Duration;

use retune::{Error, MaxAttempts, Methods, Retry, Shape};
use retune_tests::{GET, HOLD, Logs, Note, Rig, Side, note, on_both_sides, secs};
use tokio::time::{Instant, timeout};
use tonic::{Code, Request};

use crate::{failing, steady, with_timeout};

on_both_sides!(
    each_timeout_comes_from_the_method_else_the_service_else_the_top,
    the_longest_timeout_cuts_a_calls_own_deadline,
    only_a_rule_that_names_a_stream_times_it_out,
    a_rules_interceptors_run_inside_the_wider_ones,
    a_rule_for_no_method_is_rejected_with_the_nearest,
);

const ECHO: &str = "/echo.Echo/*";

/// Edits either side's policy with the same code.
macro_rules! update {
    ($rig:expr, $side:expr, |$policy:ident| $edit:expr) => {
        match $side {
            Side::Client => $rig.channel.control().update(|$policy| $edit),
            Side::Server => $rig.server.control().update(|$policy| $edit),
        }
    };
}

/// How long a held call is allowed, or `None` if that is over an hour.
async fn allowed<T>(call: impl Future<Output = Result<T, tonic::Status>>) -> Option<Duration> {
    let start = Instant::now();
    let status = timeout(secs(3600), call).await.ok()?.err().unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    Some(start.elapsed())
}

async fn get_and_put(rig: &Rig) -> [Option<Duration>; 2] {
    [allowed(rig.client().get(note(HOLD))).await, allowed(rig.client().put(note(HOLD))).await]
}

async fn each_timeout_comes_from_the_method_else_the_service_else_the_top(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.set_timeout(side, Some(secs(1))).unwrap();
        update!(rig, side, |policy| policy.rule(GET).set_interceptors(rig.journal.chain("A")))
            .unwrap();
        assert_eq!(get_and_put(&rig).await, [Some(secs(1)); 2]);
        update!(rig, side, |policy| policy.rule(ECHO).set_timeout(Some(secs(2)))).unwrap();
        assert_eq!(get_and_put(&rig).await, [Some(secs(2)); 2]);
        update!(rig, side, |policy| policy.rule(GET).set_timeout(Some(secs(3)))).unwrap();
        assert_eq!(get_and_put(&rig).await, [Some(secs(3)), Some(secs(2))]);
        update!(rig, side, |policy| policy.rule(GET).set_timeout(None)).unwrap();
        assert_eq!(get_and_put(&rig).await, [None, Some(secs(2))]);
    }
}

async fn the_longest_timeout_cuts_a_calls_own_deadline(side: Side) {
    let rig = Rig::new();
    update!(rig, side, |policy| policy.max_timeout = Some(secs(5))).unwrap();
    assert_eq!(allowed(rig.client().get(with_timeout(HOLD, secs(60)))).await, Some(secs(5)));
    assert_eq!(allowed(rig.client().get(with_timeout(HOLD, secs(2)))).await, Some(secs(2)));
    assert_eq!(allowed(rig.client().get(note(HOLD))).await, Some(secs(5)));
    let sent = if side == Side::Client { "5000000u" } else { "60000000u" };
    assert_eq!(rig.service.arrivals()[0].header("grpc-timeout"), Some(sent));
}

async fn only_a_rule_that_names_a_stream_times_it_out(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        let chat = || retune_tests::call(rig.channel.clone(), Shape::Duplex, note(HOLD));
        update!(rig, side, |policy| {
            (policy.timeout, policy.max_timeout) = (Some(secs(1)), Some(secs(1)));
            policy.rule(ECHO).set_max_timeout(Some(secs(2)));
        })
        .unwrap();
        assert_eq!(allowed(chat()).await, None);
        update!(rig, side, |policy| policy.rule("/echo.Echo/Chat").set_timeout(Some(secs(3))))
            .unwrap();
        assert_eq!(allowed(chat()).await, Some(secs(3)));
    }
}

async fn a_rules_interceptors_run_inside_the_wider_ones(side: Side) {
    let rig = Rig::new();
    update!(rig, side, |policy| {
        policy.interceptors = rig.journal.chain("T");
        policy.rule(ECHO).set_interceptors(rig.journal.chain("S"));
        policy.rule(GET).set_interceptors(rig.journal.chain("M"));
    })
    .unwrap();
    rig.get().await.unwrap();
    rig.client().put(note("hello")).await.unwrap();
    assert_eq!(rig.journal.take(), "T S M M:Ok S:Ok T:Ok T S S:Ok T:Ok");

    let too_long = rig.journal.chain(&"X ".repeat(63));
    let error = update!(rig, side, |policy| policy.rule(GET).set_interceptors(too_long.clone()));
    let expected =
        r#"in the rule "/echo.Echo/Get", `interceptors` must be at most 64 in number, but is 65"#;
    assert_eq!(error.unwrap_err().to_string(), expected);
}

async fn a_rule_for_no_method_is_rejected_with_the_nearest(side: Side) {
    let rig = Rig::new();
    for (pattern, hint) in [
        ("/echo.Echo/Gte", "the nearest is /echo.Echo/Get"),
        ("/echo.Ecko/*", "the nearest is /echo.Echo/*"),
        ("echo.Echo/Get", "/package.Service/Method"),
    ] {
        let error =
            update!(rig, side, |policy| policy.rule(pattern).set_timeout(None)).unwrap_err();
        assert!(error.to_string().contains(hint), "{error}");
    }
    assert_eq!(rig.generation(side), 1);
}

async fn attempts_of(rig: &Rig, request: Request<Note>) -> usize {
    rig.client().get(request).await.unwrap_err();
    rig.service.take_arrivals().len()
}

#[tokio::test(start_paused = true)]
async fn a_rules_retry_replaces_the_wider_one_and_reaches_only_idempotent_methods() {
    let rig = failing(steady(2));
    let control = rig.channel.control();
    control.update(|policy| policy.rule(ECHO).set_retry(steady(4))).unwrap();
    assert_eq!(attempts_of(&rig, Request::new(note(""))).await, 4);
    rig.client().put(note("")).await.unwrap_err();
    assert_eq!(rig.service.take_arrivals().len(), 1);
    control.update(|policy| policy.rule(GET).set_retry(Retry::Disabled)).unwrap();
    assert_eq!(attempts_of(&rig, Request::new(note(""))).await, 1);

    for method in ["/echo.Echo/Put", "/echo.Echo/Chat"] {
        let error = control.update(|policy| policy.rule(method).set_retry(steady(2))).unwrap_err();
        assert!(
            matches!(error, Error::InvalidRule { .. }) && error.to_string().ends_with("are: Get"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_can_ask_for_fewer_attempts_and_never_for_more() {
    let rig = failing(steady(3));
    for (asked, made) in [(0, 1), (1, 1), (2, 2), (9, 3)] {
        let mut request = Request::new(note(""));
        request.extensions_mut().insert(MaxAttempts(asked));
        assert_eq!(attempts_of(&rig, request).await, made);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_that_no_method_can_get_is_a_warning() {
    let logs = Logs::capture();
    let writes = Methods::new().declare("/echo.Echo/Put", Shape::Unary).unwrap();
    let rig = Rig::with(|server| server, |channel| channel.methods(writes));
    rig.channel.control().update(|policy| policy.rule(ECHO).set_retry(steady(2))).unwrap();
    assert_eq!(logs.lines_with("retry is on, but no method").len(), 1);
    Rig::new().channel.control().set_retry(steady(2)).unwrap();
    assert_eq!(logs.lines_with("retry is on, but no method").len(), 1);
}
