//! The stock interceptors and the example's, as documents set them up.

use std::collections::HashSet;

use crate::samples::registry;
use retune::config::check;
use retune::stock::{Audit, Tag};
use retune::{Chain, Policy};
use retune_tests::{Logs, Rig, SHAPES, call, note};
use tonic::{Code, Request, Status};

use crate::stage::listing;

fn client_with(names: &str, settings: &str) -> Rig {
    let (rig, checked) = (Rig::new(), check::<Policy>(&registry(), listing(names) + settings));
    let policy = checked.unwrap().policy;
    rig.channel.control().update(|current| *current = policy.clone()).unwrap();
    rig
}

async fn get_with(rig: &Rig, metadata: &[(&'static str, &str)]) -> Code {
    let mut request = Request::new(note("secret message"));
    for (name, value) in metadata {
        request.metadata_mut().append(*name, value.parse().unwrap());
    }
    rig.client().get(request).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test(start_paused = true)]
async fn the_audit_log_has_allowed_metadata_as_text_and_nothing_else() {
    let logs = Logs::capture();
    let rig = client_with("audit", "settings.audit.metadata = ['X-Tenant', 'x-absent']");
    rig.service.fail_with(Status::not_found("secret status"));
    get_with(&rig, &[("x-tenant", "a\"} code=Ok"), ("authorization", "secret token")]).await;

    let expected = r#" INFO retune::audit: call method="/echo.Echo/Get" generation=2 endpoint="memory:80" code=NotFound elapsed=0ns metadata={"x-tenant": "a\"} code=Ok"}"#;
    assert_eq!(logs.lines_with("retune::audit"), [expected]);
    assert!(logs.lines_with("secret").is_empty());
}

#[tokio::test]
async fn a_server_audits_each_shape_once_with_its_peer() {
    let logs = Logs::capture();
    let chain = Chain::new().with(Audit::new());
    let rig = Rig::over_tcp(|server| server.interceptors(chain), |channel| channel).await;
    for shape in SHAPES {
        call(rig.channel.clone(), shape, note("hello")).await.unwrap();
    }
    rig.drained().await;
    let lines = logs.lines_with("retune::audit");
    assert_eq!(lines.len(), SHAPES.len());
    assert!(lines.iter().all(|line| line.contains("peer=127.0.0.1:") && line.contains("code=Ok")));
}

#[tokio::test(start_paused = true)]
async fn a_tag_replaces_the_callers_value_and_all_attempts_share_one_request_id() {
    let rig = client_with(
        "tag",
        "retry.mode = 'built-in'\n[settings.tag]\nmetadata.x-region = 'eu'\nrequest_id = 'x-id'",
    );
    rig.service
        .script(|arrival| if arrival.number == 1 { Err(Status::unavailable("")) } else { Ok(()) });
    get_with(&rig, &[("x-region", "us"), ("x-region", "ap")]).await;
    get_with(&rig, &[]).await;
    get_with(&rig, &[("x-id", "mine")]).await;

    let arrivals = rig.service.arrivals();
    assert!(arrivals.iter().all(|arrival| arrival.metadata.get_all("x-region").iter().eq(["eu"])));
    let ids: Vec<_> = arrivals.iter().map(|arrival| arrival.header("x-id").unwrap()).collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[2].len() == 32 && ids[3] == "mine");
}

#[test]
fn a_tag_refuses_what_would_break_a_request_and_hides_its_values() {
    for name in ["grpc-timeout", "Content-Type", "te", "connection", "x-bin", "a b", ":path", ""] {
        assert!(Tag::new().set(name, "v").is_err(), "{name}");
    }
    for value in ["a\r\nb: c", "é", " padded"] {
        assert!(Tag::new().set("x-a", value).is_err(), "{value}");
    }
    let tag = format!("{:?}", Tag::new().set("authorization", "hunter2").unwrap());
    assert!(tag.contains("authorization") && !tag.contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn the_tenant_check_passes_only_one_allowed_tenant() {
    let rig = client_with("tenant", "settings.tenant.allowed = ['acme']");
    let (acme, other) = (("x-tenant", "acme"), ("x-tenant", "other"));
    assert_eq!(get_with(&rig, &[acme]).await, Code::Ok);
    assert_eq!(get_with(&rig, &[other]).await, Code::PermissionDenied);
    assert_eq!(get_with(&rig, &[]).await, Code::Unauthenticated);
    assert_eq!(get_with(&rig, &[acme, other]).await, Code::Unauthenticated);
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_canary_sends_its_share_of_calls_down_the_other_chain_and_no_call_down_both() {
    fastrand::seed(1);
    let rig = client_with(
        "canary",
        "[settings]\ncanary = { share = 0.25, stable = ['tag'], trial = ['trial-tag'] }\n\
         tag.metadata.x-stable = 'yes'\ntrial-tag.metadata.x-trial = 'yes'",
    );
    for _ in 0..400 {
        rig.get().await.unwrap();
    }
    let tracks: Vec<_> = (rig.service.arrivals().iter())
        .map(|arrival| (arrival.header("x-stable").is_some(), arrival.header("x-trial").is_some()))
        .collect();
    assert_eq!(HashSet::from_iter(&tracks), HashSet::from([&(true, false), &(false, true)]));
    assert!((70..130).contains(&tracks.iter().filter(|(_, trial)| *trial).count()));
}

#[test]
fn a_fault_inside_a_canary_is_placed_where_it_is() {
    let error = |canary: &str| {
        let document =
            listing("canary") + &format!("settings.canary = {{ stable = [], {canary} }}");
        check::<Policy>(&registry(), document).unwrap_err().to_string()
    };
    let place = "line 3, column 10, at `settings.canary`";
    assert_eq!(
        error("share = 25, trial = []"),
        format!("{place}: `share` must be from 0 to 1, but is 25")
    );
    assert_eq!(
        error("share = 1, trial = ['canary']"),
        format!("{place}: `canary` cannot be a part of itself")
    );
    assert!(
        error("share = 1, trial = ['x']").starts_with(&format!("{place}: unknown interceptor"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_in_a_rule_fails_only_that_rules_calls() {
    let rig = client_with(
        "propagate",
        "settings.fault = { share = 1, status = 'aborted' }\n\
         methods.'/echo.Echo/Get'.interceptors = ['fault']",
    );
    assert_eq!(get_with(&rig, &[]).await, Code::Aborted);
    rig.client().put(note("spared")).await.unwrap();
}
