//! Mistakes, processes that fail, and text that is not to be trusted.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use retune::config::Registry;
use retune::stock::Tag;
use retune::{ClientLayer, Control};

use crate::shell::{Ran, Shell};

fn control() -> Control {
    ClientLayer::builder().build().unwrap().control()
}

#[tokio::test]
async fn if_one_process_refuses_none_changes() {
    let (mut shell, [a, b]) = (Shell::new(), [control(), control()]);
    let _a = shell.serve("a", &a, &Registry::with_stock()).await;
    let _b = shell.serve("b", &b, &Registry::new()).await;
    let Ran { code, err, .. } = shell.run("set shop interceptors=[audit]").await;
    assert!(err.contains("unix:b.sock: shop: at `interceptors[0]`: unknown interceptor"), "{err}");
    assert!(err.contains("nothing was changed anywhere"), "{err}");
    assert_eq!((code, a.generation(), b.generation()), (1, 1, 1));
}

#[tokio::test]
async fn a_process_that_is_gone_or_silent_is_named_within_five_seconds() {
    let (mut shell, a) = (Shell::new(), control());
    let _a = shell.serve("a", &a, &Registry::new()).await;
    shell.add("gone");
    let _silent = tokio::net::UnixListener::bind(shell.add("silent")).unwrap();
    let start = Instant::now();
    let (status, set) = tokio::join!(shell.run("status"), shell.run("set shop timeout=1s"));
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
    assert!(status.out.contains("shop: client, generation 1"), "{status:?}");
    for Ran { code, err, .. } in [status, set] {
        let is_named = |name| err.contains(&format!("unix:{name}.sock: cannot be reached"));
        assert!(code == 1 && is_named("gone") && is_named("silent"), "{err}");
    }
    assert_eq!(a.generation(), 1);
}

#[tokio::test]
async fn after_a_failure_between_check_and_publish_it_says_which_have_changed() {
    let (mut shell, [a, b, c]) = (Shell::new(), [control(), control(), control()]);
    let plain = Registry::new().interceptor("tag", |()| Ok(Tag::new()));
    // The first process's factory runs again as it publishes, and then a rival writes to the second.
    let (rival, was_checked) = (b.clone(), AtomicBool::new(false));
    let meddling = Registry::new().interceptor("tag", move |()| {
        if was_checked.swap(true, Ordering::Relaxed) {
            rival.set_timeout(None)?;
        }
        Ok(Tag::new())
    });
    let _a = shell.serve("a", &a, &meddling).await;
    let _b = shell.serve("b", &b, &plain).await;
    let _c = shell.serve("c", &c, &plain).await;
    let Ran { code, err, .. } = shell.run("set shop interceptors=[tag]").await;
    assert_eq!(
        err,
        "error: unix:b.sock: shop: overtaken by generation 2, from code\n\
         error: changed: unix:a.sock\n\
         error: not changed: unix:b.sock, unix:c.sock\n",
    );
    assert_eq!((code, [a, b, c].map(|it| it.current().policy.interceptors.len())), (1, [1, 0, 0]));

    shell.at.pop();
    let Ran { code, err, .. } = shell.run("undo shop").await;
    assert!(code == 1 && err.contains("b.sock: its last change is not that of unix:a"), "{err}");
}

#[tokio::test]
async fn outside_text_reaches_the_terminal_as_text_and_within_its_width() {
    let (mut shell, a) = (Shell::new(), control());
    let _a = shell.serve("a", &a, &Registry::new()).await;
    let label = "\x1b[2J\r\n\u{9b}\u{202e}".to_owned() + &"long".repeat(40);
    a.update(|policy| policy.label = Some(label.clone())).unwrap();
    assert!(shell.text("status").await.contains(r"\u{1b}[2J\r\n\u{9b}\u{202e}long"));
    assert!(shell.text("history").await.contains(r"\u001B[2J"));
    assert_eq!(shell.run("set shop \x1b[2J=1").await.code, 1);
    shell.until("status", |status| status["members"][0]["report"]["label"] == label).await;
    for format in ["get shop", "get shop --json"] {
        fs::write(shell.path("copy"), shell.run(format).await.out).unwrap();
        assert!(shell.text("apply copy").await.contains("no change"));
    }
}

#[tokio::test]
async fn with_no_process_it_checks_with_the_stock_registry_and_helps() {
    let shell = Shell::new();
    fs::write(shell.path("good"), crate::shop::POLICY).unwrap();
    fs::write(shell.path("bad"), crate::shop::POLICY.replace("queue", "qeue")).unwrap();
    assert!(shell.text("check good").await.contains("valid"));
    for (line, expected) in [
        ("check bad", "line 7, column 44, at `servers.shop.limits.qeue`"),
        ("check absent", "cannot read"),
        ("status", "--at"),
    ] {
        let ran = shell.run(line).await;
        assert!(ran.code == 1 && ran.err.contains(expected), "{ran:?}");
    }
    assert!(shell.run("set --help").await.out.contains("Examples:"));
    assert!(shell.run("completions zsh").await.out.contains("#compdef retune"));
}
