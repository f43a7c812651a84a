//! A running policy, written back as a document.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream;
use retune::config::{Registry, StreamSource};
use retune::stock::Tag;
use retune::{Balancer, Chain, FailedAttempt, Retry};
use retune_tests::{GET, secs};
use serde_json::{Value as Json, json};

use crate::process::{Process, apply, set};

/// Every key that a group's document can have, between them.
const EVERY_KEY: [&str; 2] = [include_str!("every-key.toml"), include_str!("other-keys.toml")];

fn registry() -> Registry {
    Registry::with_stock()
        .retry_policy("fixed", |delay: Duration| Ok(move |_: &FailedAttempt| Some(delay)))
        .composite("both", |names: Vec<String>, parts| Ok(parts.get(&names)?.into_iter().collect()))
        .picker("first", Balancer::PickFirst)
}

/// The last key of each path in a document or, through `properties`, in a schema.
fn keys(json: &Json, is_schema: bool, found: &mut std::collections::BTreeSet<String>) {
    let tables = if is_schema { &json["properties"] } else { json };
    found.extend(tables.as_object().into_iter().flatten().map(|(key, _)| key.clone()));
    let inner = json.as_object().into_iter().flat_map(|it| it.values());
    inner.chain(json.as_array().into_iter().flatten()).for_each(|it| keys(it, is_schema, found));
}

#[tokio::test]
async fn every_key_of_the_schema_is_read_and_written_back() {
    let mut written = Default::default();
    for document in EVERY_KEY {
        let process = Process::with(&registry()).await;
        process.publish(apply(document)).await.unwrap();
        let as_given = process.get("", false).await;
        // After an update from code, the document has to be written from the policy.
        process.rig.channel.control().update(|_| {}).unwrap();
        process.rig.server.control().update(|_| {}).unwrap();
        assert_eq!(process.get("", false).await, as_given);
        keys(&process.get("", true).await.parse().unwrap(), false, &mut written);
    }
    let mut known = Default::default();
    keys(&retune::admin::schema().parse().unwrap(), true, &mut known);
    let of_no_policy =
        ["$schema", "ignore", "member", "min_calls", "rollout", "shares", "step", "tolerance"];
    assert_eq!(Vec::from_iter(known.difference(&written)), of_no_policy);
}

#[tokio::test]
async fn the_schema_has_each_key_that_an_error_offers() {
    let process = Process::new().await;
    let mut known = Default::default();
    keys(&retune::admin::schema().parse().unwrap(), true, &mut known);
    let tables = ["", "retry.", "limits.", "balancer.", "breaker.", "rollout.", "endpoints.a:1."];
    let tables = tables.into_iter().chain(["methods./echo.Echo/Get."]).map(|it| ("channel", it));
    for (member, table) in tables.chain([("server", "")]) {
        let refusal = process.refusal(set(member, &[&format!("{table}zzzz=1")])).await;
        let (_, choices) = refusal.split_once("the choices are ").expect(&refusal);
        for choice in choices.split('`').skip(1).step_by(2) {
            assert!(known.contains(choice), "the schema lacks `{table}{choice}`");
        }
    }
}

#[tokio::test]
async fn get_then_apply_changes_nothing_and_loses_no_hidden_setting() {
    let process = Process::with(&registry()).await;
    process.publish(apply(EVERY_KEY[0])).await.unwrap();
    for (member, json) in [("", false), ("", true), ("channel", false), ("server", true)] {
        process.publish(apply(&process.get(member, json).await)).await.unwrap();
        assert_eq!(process.generations(), [2, 2]);
    }

    let process = Process::new().await;
    process.set(&["interceptors=[tag]", "settings.tag.metadata.x-key=sesame"]).await;
    let edited = process.get("channel", false).await + "timeout = '9s'";
    assert!(edited.contains("settings.tag = \"<hidden>\""), "{edited}");
    process.publish(apply(&edited)).await.unwrap();
    process.rig.get().await.unwrap();
    assert_eq!(process.policy().timeout, Some(secs(9)));
    assert_eq!(process.rig.service.arrivals()[0].header("x-key"), Some("sesame"));
    let error = process.group.check(process.get("", false).await).unwrap_err();
    assert!(error.to_string().contains("it is hidden"), "{error}");
}

#[tokio::test]
async fn set_changes_only_its_keys_in_a_policy_from_code() {
    let process = Process::new().await;
    let (control, tag) = (process.rig.channel.control(), |it| Tag::new().set(it, "1").unwrap());
    let chain = Chain::new().with(tag("x-a")).with(tag("x-b"));
    let update = control.update(|policy| {
        policy.interceptors = chain.clone();
        policy.rule(GET).interceptors = Chain::new().with(tag("x-c"));
        policy.retry = Retry::custom(4, |_: &FailedAttempt| Some(Duration::ZERO));
        policy.max_timeout = Some(Duration::new(40_000_000, 1));
        policy.label = Some("a \"b\"\n\u{9b}\u{202e}é😀".to_owned());
        policy.picker = Some(std::sync::Arc::new(Balancer::PickFirst));
    });
    update.unwrap();
    let mut expected = process.policy();
    process.publish(apply(&process.get("channel", false).await)).await.unwrap();
    assert_eq!(control.generation(), 2);

    process.set(&["timeout=1.5s"]).await;
    expected.timeout = Some(Duration::from_millis(1500));
    assert_eq!(format!("{:?}", process.policy()), format!("{expected:?}"));
    process.rig.get().await.unwrap();
    let arrival = &process.rig.service.arrivals()[0];
    assert!(["x-a", "x-b", "x-c"].iter().all(|name| arrival.header(name).is_some()));

    process.set(&["interceptors=[audit, tag#2, tag]"]).await;
    assert!(process.refusal(set("channel", &["interceptors=[]"])).await.contains("code installed"));
}

#[tokio::test]
async fn set_keeps_the_instances_of_a_source_of_one_control() {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let registry = Registry::new().interceptor("counted", |_: u32| {
        MADE.fetch_add(1, Ordering::Relaxed);
        Ok(Tag::new())
    });
    let process = Process::with(&registry).await;
    let document = "version = 1\nsettings.counted = 7\ninterceptors = ['counted']";
    let source = StreamSource::new(stream::iter([document]));
    let _source = source.attach(&process.rig.channel.control(), &registry).await.unwrap();
    process.set(&["timeout=1s", "retry.mode=built-in", "telemetry=off"]).await;
    assert_eq!(MADE.load(Ordering::Relaxed), 1);

    let status = &process.status().await.members[1];
    assert!(status.source.starts_with("the stream: revision"), "{status:?}");
    let top = &status.report.parse::<Json>().unwrap()["scopes"][0];
    assert_eq!([&top["max_attempts"], &top["telemetry"]], [&json!(3), &json!("off")]);
}
