//! One document for several controls, and a source of the application's own.

use futures_util::stream;
use retune::config::{Attached, Group, Registry, StreamSource};
use retune::{Channel, Control, Server, ServerControl};
use retune_tests::{millis, secs};
use tokio::sync::mpsc;

use crate::stage::{PolicyFile, applied, rejected, watching, when};

const FIRST: &str = r#"version = 1
"$schema" = "retune.schema.json"
channels."*" = { timeout = "2s", interceptors = ["propagate"] }
channels.payments.timeout = "10s"
servers.shop.interceptors = ["audit"]
"#;

struct Process {
    group: Group,
    shop: ServerControl,
    payments: Channel,
    stock: Control,
}

impl Process {
    fn new() -> Self {
        let channel = || Channel::builder("http://127.0.0.1:1").build().unwrap();
        let (shop, payments) = (Server::builder().build().unwrap().control(), channel());
        let stock = retune::ClientLayer::builder().build().unwrap().control();
        let registry = Registry::with_stock();
        let group = Group::new()
            .with("shop", &shop, &registry)
            .with("payments", &payments.control(), &registry)
            .with("stock", &stock, &registry);
        Self { group, shop, payments, stock }
    }

    fn generations(&self) -> [u64; 3] {
        [self.shop.generation(), self.payments.control().generation(), self.stock.generation()]
    }

    async fn follow(&self) -> (mpsc::UnboundedSender<Result<String, String>>, Attached) {
        let (sender, mut items) = mpsc::unbounded_channel();
        sender.send(Ok(FIRST.to_owned())).unwrap();
        let source = StreamSource::fallible(stream::poll_fn(move |cx| items.poll_recv(cx)));
        (sender, source.named("the store").attach_group(&self.group).await.unwrap())
    }
}

#[tokio::test]
async fn one_file_drives_every_member_and_only_changed_parts_are_published() {
    let (process, file) = (Process::new(), PolicyFile::new(FIRST));
    let source = watching(&file.path).attach_group(&process.group).await.unwrap();
    let payments = process.payments.control().current().policy;
    assert_eq!(payments.timeout, Some(secs(10)));
    assert!(payments.interceptors.names().eq(["propagate"]));
    assert_eq!(process.stock.current().policy.timeout, Some(secs(2)));
    assert!(process.shop.current().policy.interceptors.names().eq(["audit"]));

    let status = applied(&source, || file.save(&FIRST.replace("2s", "3s"))).await;
    assert_eq!(process.generations(), [2, 2, 3]);
    assert_eq!(status.members["stock"], 3);
    assert!(status.is_current());
}

#[tokio::test]
async fn a_fault_in_any_part_changes_no_member() {
    let process = Process::new();
    let (store, source) = process.follow().await;
    let edited = FIRST.replace("\"audit\"", "").replace("10s", "9s");
    for (document, expected) in [
        (
            format!("{edited}channels.stock.timout = '1s'"),
            "line 6, column 16, at `channels.stock.timout`: unknown key `timout`",
        ),
        (format!("{edited}channels.stock.timout = '1s'\n"), "the nearest is `timeout`"),
        (format!("{edited}channels.stok.timeout = '1s'"), "the nearest is `stock`"),
        (format!("{edited}channels.shop.timeout = '1s'"), "`shop` belongs in `servers`"),
        (format!("{edited}channels.stock.retry.mode = 'built-in'"), "at `channels.stock.retry`"),
        (edited.replace("2s", "0s"), "at `channels.\"*\".timeout`: for `stock`, `timeout` must"),
        (edited.replace("servers.shop", "#"), "the member `shop` is not covered"),
        (format!("{edited}timeout = '1s'"), "unknown key of a group `timeout`"),
    ] {
        let checked = process.group.check(&document).unwrap_err();
        let (_, error) = rejected(&source, || store.send(Ok(document)).unwrap()).await;
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!((checked, process.generations()), (error, [2, 2, 2]));
    }
}

#[tokio::test]
async fn an_override_lasts_until_that_members_part_changes() {
    let process = Process::new();
    let (store, source) = process.follow().await;
    process.stock.set_timeout(Some(secs(7))).unwrap();
    when(&source, |status| status.overridden).await;
    let send = |document: String| store.send(Ok(document)).unwrap();
    assert!(applied(&source, || send(FIRST.replace("10s", "9s"))).await.overridden);
    assert!(!applied(&source, || send(FIRST.replace("2s", "1s"))).await.overridden);
    assert_eq!(process.stock.current().policy.timeout, Some(secs(1)));
}

#[tokio::test]
async fn a_stopped_member_holds_no_other_back() {
    let process = Process::new();
    let (store, source) = process.follow().await;
    process.payments.stop(secs(1)).await;
    applied(&source, || store.send(Ok(FIRST.replace("propagate", "audit"))).unwrap()).await;
    assert_eq!(process.generations(), [2, 2, 3]);
}

#[tokio::test]
async fn a_streams_error_is_an_outage_and_its_end_stops_the_source() {
    let process = Process::new();
    let (store, source) = process.follow().await;
    store.send(Err("no leader".to_owned())).unwrap();
    let outage = when(&source, |status| status.outage.is_some()).await.outage.unwrap();
    assert_eq!(outage.error.to_string(), "cannot read the store: no leader");
    store.send(Ok(FIRST.to_owned())).unwrap();
    when(&source, |status| status.is_current()).await;
    drop(store);
    when(&source, |status| status.stopped).await;
    assert_eq!(process.generations(), [2, 2, 2]);
}

#[tokio::test]
async fn attaching_needs_a_first_document_and_a_sound_group() {
    let Process { group, stock, .. } = Process::new();
    let refusal = async |source: StreamSource, group: &Group| {
        source.attach_timeout(millis(10)).attach_group(group).await.unwrap_err().to_string()
    };
    assert!(refusal(StreamSource::new(stream::empty::<&str>()), &group).await.contains("ended"));
    assert!(refusal(StreamSource::new(stream::pending::<&str>()), &group).await.contains("time"));
    for (name, expected) in [("stock", "two members"), ("again", "one control"), ("*", "named")] {
        let group = group.clone().with(name, &stock, &Registry::new());
        assert!(refusal(StreamSource::new(stream::iter([FIRST])), &group).await.contains(expected));
    }
}

#[test]
fn a_rule_with_settings_has_an_instance_of_its_own() {
    let made = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = made.clone();
    let registry = Registry::new().interceptor("mark", move |mark: String| {
        seen.lock().unwrap().push(mark);
        Ok(retune::stock::Tag::new())
    });
    let check = |document: &str| retune::config::check::<retune::Policy>(&registry, document);
    let document = r#"version = 1
        settings.mark = "top"
        methods."/a.B/Own" = { interceptors = ["mark"], settings.mark = "own" }
        methods."/a.B/Shared".interceptors = ["mark"]
        interceptors = ["mark"]"#;
    check(document).unwrap();
    assert_eq!(*made.lock().unwrap(), ["top", "own"]);
    let error = check(&document.replace("{ interceptors = [\"mark\"], ", "{")).unwrap_err();
    assert!(error.to_string().contains("`mark` is only in a wider one"), "{error}");
}
