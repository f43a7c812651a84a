//! Setting, refusing, undoing and taking back.

use std::sync::{Arc, Barrier, Weak};

use futures_util::stream;
use retune::admin::proto::ChangeRequest;
use retune::config::{Registry, StreamSource};
use retune::stock::Tag;
use retune::{Call, Chain, Interceptor, Next, Outcome};
use retune_tests::{secs, until};
use tonic::Code;

use crate::process::{Process, apply, set, set_for, undo};

struct Holder(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

impl Interceptor for Holder {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        next.run(call).await
    }

    fn name(&self) -> &str {
        "holder"
    }
}

#[tokio::test]
async fn a_wrong_key_member_method_or_value_is_refused_with_its_place_and_the_nearest_choice() {
    let process = Process::new().await;
    let half_right = "version = 1\nservers.server.interceptors = ['audit']\nchannels.channel = \
                      { interceptors = ['adit'] }";
    for (request, start, end) in [
        (set("chanel", &["timeout=1s"]), "unknown member `chanel`", "the nearest is `channel`"),
        (set("channel", &["label=x", "timout=1s"]), "channel: at `timout`", "is `timeout`"),
        (set("channel", &["timout="]), "channel: at `timout`", "is `timeout`"),
        (set("channel", &["balancer=roundrobbin"]), "channel: at `balancer`", "is `round-robin`"),
        (
            set("channel", &["methods./echo.Echo/Got.timeout=1s"]),
            "channel: at `methods.\"/echo.Echo/Got\"`",
            "the nearest is /echo.Echo/Get",
        ),
        (set("server", &["retry.mode=hedged"]), "server: at `retry`", "for clients only"),
        (set("channel", &["timeout"]), "assignment 1: expected KEY=VALUE", ""),
        (set_for("soon", &["timeout=1s"]), "the change's duration", ""),
        (apply(half_right), "channel: line 3, column 38, at `channels.channel.", "is `audit`"),
        (apply("version = 1\ninterceptors = []"), "this is one member's", "`server`, `channel`"),
        (undo(), "channel: there is no change", ""),
    ] {
        let refusal = process.refusal(request).await;
        assert!(refusal.starts_with(start) && refusal.ends_with(end), "{refusal}");
    }
}

#[tokio::test]
async fn a_write_that_was_checked_against_an_older_generation_is_overtaken() {
    let process = Process::new().await;
    let expected_generations = [("channel".to_owned(), 1)].into();
    let late = ChangeRequest { expected_generations, ..set("channel", &["timeout=2s"]) };
    process.set(&["timeout=1s"]).await;
    assert!(process.refusal(late).await.contains("overtaken by generation 2, from set by uid"));
}

#[tokio::test]
async fn of_two_writers_at_once_one_is_overtaken() {
    let both_checking = Barrier::new(2);
    let registry = Registry::new().interceptor("slow", move |()| {
        both_checking.wait();
        Ok(Tag::new())
    });
    let process = Process::with(&registry).await;
    let write = |label| process.publish(set("channel", &["interceptors=[slow]", label]));
    let (first, second) = tokio::join!(write("label=first"), write("label=second"));
    let winner = if first.is_ok() { "first" } else { "second" };
    assert_eq!(first.and(second).unwrap_err().code(), Code::Aborted);
    assert_eq!((process.policy().label.unwrap().as_str(), process.generations()), (winner, [1, 2]));
}

#[tokio::test]
async fn the_history_has_each_origin_and_undo_steps_back_through_it() {
    let process = Process::new().await;
    let document = "version = 1\nservers.'*'.interceptors = []\nchannels.'*'.interceptors = []
                    channels.channel.timeout = '1s'";
    let source = StreamSource::new(stream::iter([document])).named("the store");
    source.attach_group(&process.group).await.unwrap().detach();
    process.set(&["timeout=2s"]).await;
    process.rig.channel.control().set_timeout(Some(secs(3))).unwrap();
    for expected in [Some(secs(2)), Some(secs(1)), None] {
        process.publish(undo()).await.unwrap();
        assert_eq!(process.policy().timeout, expected);
    }
    let history = process.history().await;
    let origins = history.iter().map(|entry| entry.origin.split(" by uid").next().unwrap());
    assert!(origins.eq(["code", "the store", "set", "code", "undo", "undo", "undo"]));

    for number in 0..40 {
        process.set(&[&format!("label=n{number}")]).await;
    }
    assert_eq!(process.history().await.len(), 32);
}

#[tokio::test]
async fn a_temporary_change_takes_back_its_own_keys_and_no_others() {
    let process = Process::new().await;
    process.set(&["timeout=5s"]).await;
    process.publish(set_for("1h", &["wait_for_ready=true"])).await.unwrap();
    let brief = set_for("1500ms", &["timeout=1s", "max_timeout=2s", "breaker=off"]);
    process.publish(brief).await.unwrap();
    process.set(&["label=later", "breaker=off"]).await;
    let control = process.rig.channel.control();
    control.update(|policy| policy.headers_commit_calls = true).unwrap();

    process.temporary_changes(1).await;
    let policy = process.policy();
    assert_eq!((policy.timeout, policy.max_timeout), (Some(secs(5)), None));
    assert_eq!((policy.label.as_deref(), policy.wait_for_ready), (Some("later"), Some(true)));
    assert!(policy.breaker.is_some() && policy.headers_commit_calls);

    process.admin.stop().await;
    assert_eq!(control.current().policy.wait_for_ready, None);
    assert!(!process.directory.path().join("admin.sock").exists());
}

#[tokio::test]
async fn a_lasting_change_cannot_lean_on_a_temporary_one() {
    let process = Process::new().await;
    process.publish(set_for("1h", &["limits.concurrency=5"])).await.unwrap();
    let refusal = process.refusal(set("channel", &["limits.queue=5"])).await;
    assert!(refusal.contains("once its temporary changes have run out"), "{refusal}");
    process.publish(undo()).await.unwrap();
    assert!(process.status().await.members[1].temporary_changes.is_empty());
}

#[tokio::test]
async fn no_history_holds_an_interceptor() {
    let token = Arc::new(());
    let weak = Arc::downgrade(&token);
    let make = move |()| Ok(Holder(Weak::upgrade(&weak).unwrap()));
    let process = Process::with(&Registry::new().interceptor("made", make).require([])).await;
    let (control, alive) = (process.rig.channel.control(), || Arc::strong_count(&token) - 1);

    process.set(&["interceptors=[made]"]).await;
    process.publish(set_for("1h", &["interceptors=[]"])).await.unwrap();
    assert_eq!(alive(), 0);
    process.publish(undo()).await.unwrap();
    assert_eq!(alive(), 1);
    control.set_interceptors(Chain::new()).unwrap();
    until(|| alive() == 0).await;

    // What code installed cannot be made again.
    control.set_interceptors(Chain::new().with(Holder(token.clone()))).unwrap();
    let refusal = process.refusal(set_for("1h", &["interceptors=[]"])).await;
    assert!(refusal.contains("code installed `holder`"), "{refusal}");
    process.set(&["interceptors=[]"]).await;
    assert_eq!(alive(), 0);
    assert!(process.refusal(undo()).await.contains("code installed it"));
    assert!(!process.get("channel", false).await.contains("holder"));
}
