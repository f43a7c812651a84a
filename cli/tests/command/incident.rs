//! The manual's incident, with three processes of the fleet example and nothing but the command.

use std::process::Stdio;
use std::{env, fs, io};

use serde_json::Value as Json;
use tokio::process::{Child, Command};

use crate::shell::Shell;
use crate::shop;

const GET: &str = "/shop.Orders/Get";

/// One process of the fleet, when the test below starts it.
#[tokio::test]
#[ignore = "it is a part of another test"]
async fn a_shop() {
    let Ok(backends) = env::var("SHOP_BACKENDS") else { return };
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let [policy, socket] = ["SHOP_POLICY", "SHOP_SOCKET"].map(|name| env::var(name).unwrap());
    shop::run(policy.as_ref(), socket.as_ref(), &backends).await.unwrap();
}

/// It is killed when the handle is dropped.
pub fn start_shop(shell: &Shell, name: &str, backends: &str) -> Child {
    let mut shop = Command::new(env::current_exe().unwrap());
    shop.args(["--exact", "incident::a_shop", "--ignored"]).kill_on_drop(true);
    shop.env("SHOP_POLICY", shell.path("policy.toml")).env("SHOP_BACKENDS", backends);
    shop.env("SHOP_SOCKET", shell.path(&format!("{name}.sock")));
    shop.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
}

/// The names of one member's rows that have any of `what`.
fn rows_with(top: &Json, member: &str, what: &str) -> Vec<String> {
    let rows = top["rows"].as_array().unwrap().iter().filter(|row| row["member"] == member);
    let rows = rows.filter(|row| row[what] != 0 && row[what] != serde_json::json!({}));
    rows.map(|row| row["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_failing_backend_is_found_and_worked_around() {
    let (mut shell, backends) = (Shell::new(), shop::backends().await.unwrap());
    let addresses = Vec::from_iter(backends.iter().map(|it| it.local_addr().to_string()));
    fs::write(shell.path("policy.toml"), shop::POLICY).unwrap();
    let _shops = ["a", "b", "c"].map(|name| {
        shell.add(name);
        start_shop(&shell, name, &addresses.join(","))
    });
    let (methods, endpoints) = ("top --once --window 1", "top --once --window 1 --by endpoint");
    let is_failing = |top: &Json| rows_with(top, "shop", "failures") == [GET];
    let is_well = |top: &Json| {
        rows_with(top, "shop", "failures").is_empty() && rows_with(top, "shop", "calls").len() == 2
    };

    shell.until(methods, is_failing).await;
    shell.until(endpoints, |top| rows_with(top, "orders", "failures") == addresses[2..]).await;
    let top = shell.text("top --once --by endpoint").await;
    assert!(top.lines().nth(2).unwrap().contains(&addresses[2]), "{top}");

    let retry = "retry = { mode = 'built-in', max_attempts = 8, initial_backoff = '1ms' }\n";
    fs::write(shell.path("fix.toml"), shell.text("get orders").await + retry).unwrap();
    let diff = shell.text("diff fix.toml").await;
    assert!(
        diff.contains("would change") && diff.contains("+ retry.mode = \"built-in\""),
        "{diff}"
    );
    shell.until("status", |it| it["members"][1]["report"]["generation"] == 2).await;
    shell.text("apply fix.toml").await;
    shell.until(methods, is_well).await;
    shell.text("undo orders").await;
    shell.until(methods, is_failing).await;

    shell.text(&format!("set orders endpoints.{}.weight=0 --for 4s", addresses[2])).await;
    shell.until("status", |it| it["members"][1]["report"]["generation"] == 6).await;
    assert!(!shell.text("get orders").await.contains("weight"));
    let history = shell.text("history orders").await;
    assert_eq!(history.matches("- endpoints.").count(), history.matches("+ endpoints.").count());
    assert!(history.contains("from the end of a temporary change"), "{history}");
    assert!(shell.text("status").await.contains("release-41"));
}
