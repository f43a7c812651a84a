//! One edit of a document revokes a caller, with `authorize` and `end_older_calls`.

use std::fs;
use std::path::Path;

use futures_util::stream::{self, StreamExt};
use retune::config::{FileSource, Registry};
use retune::tls::ServerTls;
use retune::{Channel, Shape};
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, put};
use retune_tests::pki::Authority;
use retune_tests::{EchoClient, Note, SHAPES, call, idle, millis, note, open_chat, secs};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::{Code, Status, Streaming};

const SHOP: &str = r#"
    [settings.authorize]
    name = "shop"
    allow_rules = [{ name = "shop", source.principals = ["spiffe://shop/*"] }]
"#;

fn save(path: &Path, keys: &str) {
    fs::write(path.with_extension("new"), format!("version = 1\n{keys}")).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

/// The edit, with its rule's `field` spelt rightly or not.
fn revoking(field: &str) -> String {
    format!(
        r#"end_older_calls = "30s"
        interceptors = ["authorize"]
        {SHOP}
        deny_rules = [{{ name = "stolen", source.{field} = ["spiffe://shop/till"] }}]"#
    )
}

/// Opens calls that never end by themselves: one of each shape that its handler holds, an upload
/// that has gone quiet, and one that goes on sending.
async fn open_calls(node: &Node, channel: &Channel) -> JoinSet<Result<(), Status>> {
    let mut calls = JoinSet::new();
    for shape in &SHAPES[..4] {
        let held = node.hold(channel, *shape).await;
        calls.spawn(async { held.await.unwrap().map(drop) });
    }
    for pause in [secs(1), secs(1_000_000)] {
        let notes = stream::repeat(note("more")).then(move |note| async move {
            sleep(pause).await;
            note
        });
        let mut client = EchoClient::new(channel.clone());
        calls.spawn(async move { client.upload(notes).await.map(drop) });
    }
    calls
}

/// A reply with no end, which fills every buffer until it is read.
async fn open_download(channel: &Channel) -> Streaming<Note> {
    let endless = Note { payload: vec![0; 64 << 10], number: u32::MAX.into(), ..note("") };
    EchoClient::new(channel.clone()).download(endless).await.unwrap().into_inner()
}

/// `before` is the document that the open calls hold.
async fn revoke(before: &str) {
    let (network, authority) = (Network::default(), Authority::default());
    let tls = ServerTls::mutual(&authority.issue("a").identity(), &authority.pem()).unwrap();
    let node = network.serve_with("a", |server| server.tls(tls));
    let client = |name: &str| {
        let leaf = authority.issue_named(name, &[&format!("spiffe://shop/{name}")]);
        let tls = authority.trusted().identity(&leaf.identity());
        network.builder("https://a").tls(tls).build().unwrap()
    };
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("policy.toml");
    save(&path, before);
    let (control, registry) = (node.server.control(), Registry::with_stock());
    let source = FileSource::new(&path).settle(millis(10)).attach(&control, &registry).await;
    let source = source.unwrap();
    let (mut status, generation) = (source.subscribe(), control.generation());

    let (web, till) = (client("web"), client("till"));
    let (mut calls, mut unread) = (open_calls(&node, &till).await, open_download(&till).await);
    let (_sender, mut replies) = open_chat(&web).await;

    save(&path, &revoking("principal"));
    status.wait_for(|status| status.stale).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!((control.generation(), node.service.running()), (generation, 8));
    assert!(calls.try_join_next().is_none());
    put(&till).await.unwrap();

    save(&path, &revoking("principals"));
    status.wait_for(|status| status.generation > generation).await.unwrap();
    let come_back = async {
        assert_fails(replies.message().await, Code::Unavailable, "policy has changed");
        open_chat(&web).await
    };
    let ((sender, mut replies), ()) = tokio::join!(come_back, async {
        sleep(secs(30)).await;
        idle().await;
        assert_eq!(node.service.running(), 1, "only the stream that came back has a handler");
        assert!(control.report().retired.is_empty());
        while let Some(ended) = calls.try_join_next() {
            assert_fails(ended.unwrap(), Code::Unavailable, "policy has changed");
        }
        assert!(calls.is_empty());
    });
    let drained = async {
        while unread.message().await?.is_some() {}
        Ok(())
    };
    assert_fails(drained.await, Code::Unavailable, "policy has changed");

    node.hits();
    for channel in [till, client("till")] {
        for shape in &SHAPES[..4] {
            let again = call(channel.clone(), *shape, note("again")).await;
            assert_fails(again, Code::PermissionDenied, "may not");
        }
    }
    assert_eq!(node.hits(), 0);

    sleep(secs(60)).await;
    sender.send(note("still open")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still open")));
    call(web, Shape::Unary, note("hello")).await.unwrap();
    source.stop().await;
}

#[tokio::test(start_paused = true)]
async fn one_edit_revokes_a_caller_whose_calls_are_on_the_direct_path() {
    revoke("interceptors = []").await;
}

#[tokio::test(start_paused = true)]
async fn one_edit_revokes_a_caller_that_was_authorized() {
    revoke(&format!(r#"interceptors = ["authorize"] {SHOP}"#)).await;
}

#[tokio::test(start_paused = true)]
async fn one_edit_revokes_a_caller_whose_calls_have_drivers() {
    revoke(&format!(r#"interceptors = ["audit", "authorize"] {SHOP}"#)).await;
}
