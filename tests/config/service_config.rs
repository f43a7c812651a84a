//! gRPC service configs: what they mean, what is left out, and what is an error.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use retune::config::{Error, Registry};
use retune::{Chain, Methods, Policy, Shape};
use retune_tests::node::{Pass, assert_fails, put};
use retune_tests::{GET, HOLD, Rig, Side, TELL, methods, note, raw, secs};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};

use crate::samples::SERVICE_CONFIG;
use crate::stage::{PolicyFile, applied, chain, rejected, watching};

const PUT: &str = "/echo.Echo/Put";
const RETRY: &str = r#""retryPolicy": {"initialBackoff": "0.001s", "maxBackoff": "1s",
    "backoffMultiplier": 2, "retryableStatusCodes": ["ABORTED"]}"#;

/// A config with one entry for each name and its fields. A name is `service/method`, or less.
fn config(entries: &[(&str, &str)]) -> String {
    let entry = |(name, fields): &(&str, &str)| {
        let (service, method) = name.split_once('/').unwrap_or((name, ""));
        let comma = if fields.is_empty() { "" } else { "," };
        format!(r#"{{"name": [{{"service": "{service}", "method": "{method}"}}]{comma}{fields}}}"#)
    };
    format!(r#"{{"methodConfig": [{}]}}"#, Vec::from_iter(entries.iter().map(entry)).join(","))
}

fn summary(json: &str) -> String {
    Policy::default().import_service_config(json).unwrap().to_string()
}

/// Publishes it, and returns what was not applied.
fn import(rig: &Rig, json: &str) -> Vec<String> {
    let control = rig.channel.control();
    let mut current = control.current();
    let imported = current.policy.import_service_config(json).unwrap();
    control.publish_if(current.generation, current.policy).unwrap();
    imported.not_applied.iter().map(ToString::to_string).collect()
}

#[test]
fn every_field_of_the_sample_reaches_the_policy() {
    let expected = r#"retry: disabled
timeout: none
max_timeout: 10s
wait_for_ready: true
balancer: round-robin
health_check: "shop.Orders"
methods."/shop.Orders/*".retry: built-in, 4 attempts, backoff from 100ms to 1s, jitter ratio 0.2
methods."/shop.Orders/*".retry.multiplier: 1.5
methods."/shop.Orders/*".retry.codes: ["ABORTED", "UNAVAILABLE"]
methods."/shop.Orders/*".retry.throttle: 10 tokens, 0.1 back per success
methods."/shop.Orders/*".max_timeout: 2s
methods."/shop.Orders/*".wait_for_ready: false
methods."/shop.Orders/Get".retry: hedged, 2 attempts, 20ms apart, budget ratio 0.1
methods."/shop.Orders/Get".retry.codes: []
methods."/shop.Orders/Get".retry.throttle: 10 tokens, 0.1 back per success
methods."/shop.Orders/Get".max_timeout: none
methods."/shop.Orders/Get".wait_for_ready: false
not applied: `loadBalancingConfig` for *: there is no balancer `weighted_round_robin`"#;
    assert_eq!(summary(SERVICE_CONFIG), expected);
}

#[test]
fn the_spellings_that_grpcs_clients_read_mean_the_same() {
    let respellings = [
        ("maxAttempts", "max_attempts"),
        ("maxAttempts", "MaxAttempts"),
        (": 4,", ": \"4\","),
        ("\"0.1s", "\".100s"),
        ("\"ABORTED\"", "10, \"OK\""),
        ("[{}]", r#"[{"service": "", "method": null}]"#),
        ("\"timeout\": \"2s\"", "\"timeout\": \"2s\", \"future\": {\"timeout\": 1}"),
        ("\"methodConfig\": [", "\"methodConfig\": [{\"timeout\": \"1s\"},"),
    ];
    for (clean, respelt) in respellings {
        assert!(SERVICE_CONFIG.contains(clean), "{clean}");
        assert_eq!(summary(&SERVICE_CONFIG.replace(clean, respelt)), summary(SERVICE_CONFIG));
    }
}

#[test]
fn what_real_files_leave_out_or_overstate_has_a_meaning() {
    let nothing = "retry: disabled\ntimeout: none";
    let top = |fields: &str| summary(&config(&[("", fields)]));
    assert_eq!(summary("{}"), nothing);
    assert_eq!(top(r#""timeout": "0s""#), nothing);
    assert_eq!(top(r#""retryPolicy": {"retryableStatusCodes": []}"#), nothing);
    assert!(top(RETRY).starts_with("retry: built-in, 5 attempts"));
    assert_eq!(top(&RETRY.replace('{', r#"{"maxAttempts": 100,"#)), top(RETRY));
    assert!(top(&RETRY.replace("0.001s", "9s")).contains("backoff from 1s to 1s"));
    assert!(top(r#""hedgingPolicy": {}"#).starts_with("retry: hedged, 5 attempts, 0ns apart"));
    assert!(summary(r#"{"loadBalancingPolicy": "ROUND_ROBIN"}"#).ends_with("round-robin"));
}

#[test]
fn a_fault_is_named_with_its_place() {
    let cases = [
        (String::new(), "in the document: a service config is a JSON object"),
        ("version = 1".into(), "line 1, column 1: invalid JSON"),
        (
            config(&[("a.B/C", ""), ("a.B/C", "")]),
            "at `methodConfig[1].name[0]`: /a.B/C is named twice",
        ),
        (config(&[("", ""), ("", "")]), "the default is named twice"),
        (config(&[("/C", "")]), r#"malformed name, with service "" and method "C""#),
        (config(&[("", r#""timeout": "-1s""#)]), "timeout`: expected a duration"),
        (config(&[("", &RETRY.replace("ABORTED", "BUSY"))]), "unknown code `BUSY`; the choices"),
        (config(&[("", &RETRY.replace("maxBackoff", "max"))]), "`maxBackoff` is missing"),
        (config(&[("", &RETRY.replace(": 2", ": 0"))]), "Multiplier`: it must be above zero"),
        (config(&[("", &format!(r#"{RETRY}, "hedgingPolicy": {{}}"#))]), "not both"),
        (r#"{"retryThrottling": {"maxTokens": 0, "tokenRatio": 1}}"#.into(), "from 1 to 1000"),
    ];
    for (json, expected) in cases {
        let error = Policy::default().import_service_config(json).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_name_that_no_method_can_have_is_listed_and_the_rest_applies() {
    let timeout = r#""timeout": "2s""#;
    let rest = summary(&config(&[("a.B/D", timeout)]));
    for name in ["a.B/ C", "a.B/C ", " a.B", "a.B.", "a.B./C", "a.B/*", r"a.B/C\n"] {
        let json = config(&[(name, RETRY), ("a.B/D", timeout)]);
        let found = summary(&json);
        let listed = found.strip_prefix(&rest).unwrap_or_else(|| panic!("{found}"));
        assert!(listed.starts_with("\nnot applied: `name` for /"), "{listed}");
        assert_eq!(listed.matches('\n').count(), 1, "{listed}");
        assert!(Methods::new().idempotent_in(&json).is_ok());
    }
}

#[test]
fn health_checking_is_listed_and_not_applied_under_pick_first() {
    let import = |balancer: &str| {
        let json = format!(r#"{{{balancer}, "healthCheckConfig": {{"serviceName": "a.B"}}}}"#);
        let mut policy = Policy::default();
        let not_applied = policy.import_service_config(json).unwrap().not_applied;
        (policy.health_check, Vec::from_iter(not_applied.iter().map(|it| it.field)))
    };
    let listed = (None, vec!["healthCheckConfig"]);
    assert_eq!(import(r#""loadBalancingConfig": [{"pick_first": {}}]"#), listed);
    assert_eq!(import(r#""loadBalancingPolicy": "PICK_FIRST""#), listed);
    assert_eq!(import(r#""loadBalancingPolicy": "ROUND_ROBIN""#), (Some("a.B".into()), vec![]));
}

/// How often a server is asked, if it fails each `Put` with ABORTED after `pause`.
async fn runs_of_a_put(
    sends_headers: bool,
    pause: Duration,
    json: &str,
    edit: impl FnOnce(&mut Policy),
) -> usize {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&runs);
    let channel = raw::channel(move |request, mut respond| {
        counted.fetch_add(1, SeqCst);
        async move {
            let (_open, aborted) = (request, raw::fields(&[("grpc-status", "10")]));
            let stream = sends_headers.then(|| raw::begin(&mut respond));
            sleep(pause).await;
            let mut trailers_only = http::Response::new(());
            *trailers_only.headers_mut() = aborted.clone();
            _ = match stream {
                Some(mut stream) => stream.send_trailers(aborted),
                None => respond.send_response(trailers_only, true).map(drop),
            };
        }
    });
    let channel = channel.methods(methods().idempotent_in(json).unwrap()).build().unwrap();
    let mut current = channel.control().current();
    current.policy.import_service_config(json).unwrap();
    edit(&mut current.policy);
    channel.control().publish_if(current.generation, current.policy).unwrap();
    assert_fails(put(&channel).await, Code::Aborted, "");
    runs.load(SeqCst)
}

#[tokio::test(start_paused = true)]
async fn response_headers_commit_a_call_under_an_imported_policy() {
    let hedging = r#""hedgingPolicy": {"hedgingDelay": "1s", "nonFatalStatusCodes": ["ABORTED"]}"#;
    for json in [config(&[("echo.Echo/Put", RETRY)]), config(&[("", hedging)])] {
        for chain in [Chain::new(), Chain::new().with(Pass)] {
            for pause in [secs(0), secs(3)] {
                let edit = |policy: &mut Policy| policy.attempt_interceptors = chain.clone();
                let case = format!("{json}, {chain:?}, {pause:?}");
                assert_eq!(runs_of_a_put(true, pause, &json, edit).await, 1, "{case}");
                assert_eq!(runs_of_a_put(false, pause, &json, edit).await, 5, "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_caps_a_calls_own_and_covers_streams_unless_a_narrower_entry_wins() {
    let rig = Rig::new();
    for wide in ["", "echo.Echo"] {
        import(&rig, &config(&[(wide, r#""timeout": "2s""#), ("echo.Echo/Put", "")]));
        let (began, stream) = (Instant::now(), rig.spawn(Shape::ServerStreaming, HOLD));
        assert_eq!(stream.await.unwrap().unwrap_err().code(), Code::DeadlineExceeded);
        let patient = || {
            let mut request = Request::new(note(HOLD));
            request.set_timeout(secs(60));
            request
        };
        rig.client().get(patient()).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 4);
        rig.client().put(patient()).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 64);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_for_a_method_that_is_absent_or_not_idempotent_is_listed_and_the_rest_applies() {
    let rig = Rig::new();
    let sized = r#""maxRequestMessageBytes": 9"#;
    let entries =
        [("echo.Echo/Get", RETRY), ("echo.Echo/Put", RETRY), ("gone.Gone", RETRY), ("", sized)];
    assert_eq!(
        import(&rig, &config(&entries)),
        [
            "`maxRequestMessageBytes` for *: tonic's stubs limit sizes",
            "`retryPolicy` for /echo.Echo/Put: the method is not declared idempotent and unary",
            "`methodConfig` for /gone.Gone/*: it matches no method",
        ],
    );
    rig.service.fail_with(Status::aborted("again"));
    rig.get().await.unwrap_err();
    assert_eq!(rig.service.take_arrivals().len(), 5);
    rig.client().put(note("once")).await.unwrap_err();
    assert_eq!(rig.service.take_arrivals().len(), 1);

    let wide = config(&[("echo.Echo", RETRY)]);
    let listed = import(&rig, &wide).join("\n");
    assert!(listed.contains(PUT) && listed.contains("/Chat") && !listed.contains(GET), "{listed}");
    assert_eq!(
        import(&Rig::undeclared(), &wide),
        ["`retryPolicy` for /echo.Echo/*: no method there is declared idempotent"],
    );
}

#[test]
fn a_config_can_declare_the_unary_methods_that_it_retries() {
    let is_idempotent = |methods: &Methods, path| methods.get(path).map(|it| it.is_idempotent());
    let wide = config(&[("echo.Echo", RETRY)]);
    assert_eq!(is_idempotent(&methods().idempotent_in(&wide).unwrap(), PUT), Some(true));
    let spared = config(&[("", RETRY), ("echo.Echo/Put", ""), ("gone.Gone/Get", RETRY)]);
    assert_eq!(is_idempotent(&methods().idempotent_in(spared).unwrap(), PUT), Some(false));

    let named = config(&[("echo.Echo/Put", RETRY), ("echo.Echo/Get", RETRY), ("", RETRY)]);
    let by_path = Methods::new().declare(GET, Shape::Duplex).unwrap().idempotent_in(named).unwrap();
    let found = [PUT, GET, TELL].map(|path| is_idempotent(&by_path, path));
    assert_eq!(found, [Some(true), Some(false), None]);
}

#[tokio::test]
async fn a_source_follows_a_service_config_and_leaves_the_interceptors_alone() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&config(&[("echo.Echo/Put", RETRY)])));
    let (control, registry) = (rig.channel.control(), Registry::new());
    rig.set_chain(Side::Client, "auth");
    control.update(|policy| policy.rule(GET).set_interceptors(rig.journal.chain("B"))).unwrap();
    let source = watching(&file.path).service_config();

    let on_a_server = source.clone().attach(&rig.server.control(), &registry).await;
    assert!(on_a_server.unwrap_err().to_string().ends_with("is for clients only"));
    let source = source.attach(&control, &registry).await.unwrap();
    assert_eq!(source.status().not_applied[0].scope, PUT);

    let (_, error) = rejected(&source, || file.save(&config(&[("/Put", "")]))).await;
    assert!(matches!(error, Error::Invalid { .. }));
    assert!(applied(&source, || file.save("{}")).await.not_applied.is_empty());
    assert!(control.current().policy.methods.keys().eq([GET]));
    assert_eq!(chain(&rig), "auth");
    rig.get().await.unwrap();
    rig.journal.expect("auth B B:Ok auth:Ok").await;
}
