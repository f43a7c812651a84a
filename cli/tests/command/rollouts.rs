//! Guarded changes, and restarts around them.

use std::fs;

use retune::config::Registry;
use retune::{ClientLayer, Server};
use serde_json::Value as Json;

use crate::incident::start_shop;
use crate::shell::Shell;
use crate::shop;

/// A shop in front of a backend that is well.
async fn fleet() -> (Shell, Vec<Server>, String) {
    let (mut shell, backends) = (Shell::new(), shop::backends().await.unwrap());
    fs::write(shell.path("policy.toml"), shop::POLICY).unwrap();
    shell.add("a");
    let address = backends[0].local_addr().to_string();
    (shell, backends, address)
}

fn orders(status: &Json) -> &Json {
    &status["members"][1]
}

#[tokio::test]
async fn a_guarded_change_is_followed_to_its_verdict() {
    let (shell, _backends, address) = fleet().await;
    let _shop = start_shop(&shell, "a", &address);
    shell.until("status", |_| true).await;

    let bad = shell.run("set orders timeout=1ns rollout.shares=[0.5] --guarded").await;
    assert!(bad.code == 1 && bad.err.contains("orders: rolled back: "), "{bad:?}");
    assert!(shell.run("undo orders").await.err.contains("no change to take back"));

    let brief = "rollout={shares=[0.5],step='1s',min_calls=10,tolerance=0.9}";
    let good = shell.text(&format!("set orders timeout=9s {brief} --guarded")).await;
    assert!(good.ends_with("orders: promoted\n"), "{good}");
    let document = shell.text("get orders").await;
    assert!(document.contains("9s") && !document.contains("rollout"), "{document}");
    assert!(shell.text("undo orders").await.contains("+ timeout = \"1s\""));

    shell.text("set shop limits.key=peer-ip").await;
    shell.until("top --by key --once", |rows| rows[0]["calls"].as_u64() > Some(0)).await;
    assert!(shell.text("top --by key --once").await.contains("127.0.0.1"));
}

#[tokio::test]
async fn promote_and_abort_decide_by_hand_and_temporary_changes_stay_right() {
    let (mut shell, control) = (Shell::new(), ClientLayer::builder().build().unwrap().control());
    let admin = shell.serve("a", &control, &Registry::with_stock()).await;
    assert!(shell.run("promote").await.err.contains("no rollout is running"));
    shell.text("set shop label=brief --for 1h").await;

    shell.text("set shop timeout=1s rollout={}").await;
    assert!(shell.text("status").await.contains("has 5.0% of calls, step 1 of 2, waiting for"));
    assert!(shell.run("undo shop").await.err.contains("a rollout is running"));
    assert!(shell.text("abort").await.contains("generation 3 was rolled back"));
    assert!(shell.text("status").await.contains("temporary  label"));

    shell.text("set shop interceptors=[tag] settings.tag.request_id=x-id rollout={}").await;
    assert!(!shell.text("get shop").await.contains("tag"));
    shell.text("promote shop").await;
    shell.text("set shop timeout=2s rollout={} --for 1h").await;
    shell.text("promote shop").await;
    assert!(shell.text("get shop").await.contains("settings.tag = \"<hidden>\""));

    admin.stop().await;
    let policy = control.current().policy;
    assert_eq!((policy.label, policy.timeout, policy.interceptors.len()), (None, None, 1));
}

#[tokio::test]
async fn a_process_that_is_killed_comes_back_on_the_last_good_document() {
    let (shell, _backends, address) = fleet().await;
    let mut shop = start_shop(&shell, "a", &address);
    let edit = |timeout: &str, rollout: &str| {
        let document = format!("rollout = {rollout}\n") + &shop::POLICY.replace("1s", timeout);
        fs::write(shell.path("policy.toml"), document).unwrap();
    };
    let source_says = async |words: &str| {
        let says = |status: &Json| orders(status)["source"].as_str().unwrap().contains(words);
        shell.until("status", says).await;
        assert!(shell.text("get orders").await.contains("timeout = \"1s\""));
    };
    source_says("is applied").await;

    edit("5s", "{ step = '1h', tolerance = 0.9 }");
    source_says("is being rolled out").await;
    shop.kill().await.unwrap();
    shop = start_shop(&shell, "a", &address);
    source_says("is being rolled out").await;

    edit("1ns", "{ shares = [0.5] }");
    source_says("of the candidate's").await;
    shop.kill().await.unwrap();
    let _shop = start_shop(&shell, "a", &address);
    source_says("of the candidate's").await;
    shell.until("status", |status| orders(status)["report"]["rollout"].is_null()).await;
}

#[tokio::test]
async fn abort_reaches_every_rollout_that_still_runs() {
    let mut shell = Shell::new();
    let controls = [(); 2].map(|()| ClientLayer::builder().build().unwrap().control());
    let _a = shell.serve("a", &controls[0], &Registry::new()).await;
    let _b = shell.serve("b", &controls[1], &Registry::new()).await;
    shell.text("set shop timeout=1s rollout={}").await;
    controls[0].promote().unwrap();

    let abort = shell.run("abort").await;
    assert!(abort.code == 1 && abort.err.contains("no rollout is running"), "{abort:?}");
    assert!(abort.out.contains("generation 2 was rolled back"), "{abort:?}");
    assert!(!abort.err.contains("may have changed"), "{abort:?}");
    assert!(controls[1].abort().is_err());
}
