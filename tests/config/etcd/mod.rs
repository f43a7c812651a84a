//! The etcd source, against a real etcd.

mod fleet;
mod member;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use etcd_client::{ConnectOptions, Permission};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, IsCa, KeyPair,
};
use retune::config::{Attached, Error, EtcdSource, Group, MAX_DOCUMENT_BYTES, Registry, Revision};
use retune::tls::{ClientTls, Identity};
use retune::{Chain, Keepalive};
use retune_tests::{Logs, Rig, Side, millis, secs, until};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tonic::Status;

use self::member::{KEY, Link, Member, Relay, put};
use crate::stage::{chain, listing, steps, when};

async fn attach(rig: &Rig, source: EtcdSource) -> Result<Attached, Error> {
    let (control, registry) = (rig.channel.control(), steps(&rig.journal));
    tokio::spawn(async move { source.attach(&control, &registry).await }).await.unwrap()
}

async fn reaches(source: &Attached, revision: Revision) {
    when(source, |status| status.revision == revision && status.is_current()).await;
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_change_compacted_during_an_outage_is_applied_and_a_deletion_keeps_it() {
    let (logs, rig, etcd) = (Logs::capture(), Rig::new(), Member::start(None).await);
    let (relay, mut admin) = (Relay::to(&etcd).await, etcd.client().await);
    let first = etcd.put(&listing("A")).await;
    let source = attach(&rig, EtcdSource::new(relay.address, KEY)).await.unwrap();
    assert_eq!((source.status().revision, chain(&rig)), (first, "A".into()));

    relay.link.send_replace(Link::Down);
    assert!(when(&source, |status| status.outage.is_some()).await.unreachable_for().is_some());
    let changed = etcd.put(&listing("B C")).await;
    let later = admin.put("/other", "", None).await.unwrap().header().unwrap().revision();
    admin.compact(later, None).await.unwrap();
    assert_eq!(chain(&rig), "A");
    relay.link.send_replace(Link::Up);
    reaches(&source, changed).await;

    admin.delete(KEY, None).await.unwrap();
    let status = when(&source, |status| status.stale).await;
    assert!(matches!(status.last_rejection.unwrap().error, Error::Missing { .. }));
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "B C C:Ok B:Ok");

    // Reading the deleted key again after a second outage is no news.
    relay.link.send_replace(Link::Down);
    when(&source, |status| status.outage.is_some()).await;
    relay.link.send_replace(Link::Up);
    assert_eq!(when(&source, |status| status.outage.is_none()).await.generation, 3);
    assert_eq!(logs.lines_with("rejected a document").len(), 1);
    assert_eq!(logs.lines_with("lost the policy source").len(), 2);
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_group_restarts_on_its_remembered_document_while_etcd_is_down_and_then_follows_it() {
    let (etcd, directory) = (Member::start(None).await, tempfile::tempdir().unwrap());
    let relay = Relay::to(&etcd).await;
    let document = |timeout| {
        let every = format!("channels.'*' = {{ timeout = '{timeout}s', interceptors = [] }}");
        format!("version = 1\n{every}\nchannels.b.timeout = '7s'")
    };
    let start = async || {
        let ([a, b], registry) = ([(); 2].map(|()| Rig::new().channel), Registry::new());
        let group =
            Group::new().with("a", &a.control(), &registry).with("b", &b.control(), &registry);
        let source = EtcdSource::new(relay.address, KEY).attach_timeout(secs(2));
        let source = source.remember_in(directory.path().join("kept")).attach_group(&group);
        (source.await.unwrap(), move || [&a, &b].map(|it| it.control().current().policy.timeout))
    };
    etcd.put(&document(1)).await;
    let (source, timeouts) = start().await;
    reaches(&source, etcd.put(&document(2)).await).await;
    assert_eq!(timeouts(), [Some(secs(2)), Some(secs(7))]);
    source.stop().await;

    relay.link.send_replace(Link::Down);
    let latest = etcd.put(&document(3)).await;
    let (source, timeouts) = start().await;
    assert_eq!(timeouts(), [Some(secs(2)), Some(secs(7))]);
    assert!(!source.status().is_current());
    relay.link.send_replace(Link::Up);
    reaches(&source, latest).await;
    assert_eq!(timeouts(), [Some(secs(3)), Some(secs(7))]);
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_connection_that_falls_silent_is_replaced() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    let relay = Relay::to(&etcd).await;
    etcd.put(&listing("A")).await;
    let keepalive = Keepalive { interval: secs(1), timeout: secs(1), while_idle: false };
    let source =
        EtcdSource::new(relay.address, KEY).channel(|channel| channel.keepalive(keepalive));
    let source = attach(&rig, source).await.unwrap();

    relay.link.send_replace(Link::Silent);
    when(&source, |status| status.outage.is_some()).await;
    relay.link.send_replace(Link::Up);
    reaches(&source, etcd.put(&listing("B")).await).await;
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn bad_values_fail_an_attach_and_later_keep_the_last_good_policy() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    let source = || attach(&rig, EtcdSource::new(etcd.address(), KEY));
    assert!(matches!(source().await, Err(Error::Missing { .. })));
    etcd.put("").await;
    assert!(matches!(source().await, Err(Error::Invalid { .. })));

    etcd.put(r#"{"version": 1, "interceptors": ["A"]}"#).await;
    let source = source().await.unwrap();
    for value in [String::new(), listing("E"), listing("") + &" ".repeat(MAX_DOCUMENT_BYTES)] {
        let revision = Some(etcd.put(&value).await);
        when(&source, |now| {
            now.last_rejection.as_ref().is_some_and(|last| last.revision == revision)
        })
        .await;
        assert_eq!(chain(&rig), "A");
    }
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn attaching_waits_for_an_etcd_that_starts_late_and_skips_a_dead_member() {
    let (rig, mut etcd) = (Rig::new(), Member::start(None).await);
    let dead = Relay::to(&etcd).await;
    dead.link.send_replace(Link::Down);
    etcd.put(&listing("A")).await;
    etcd.kill().await;

    let source = EtcdSource::new(format!("{},{}", dead.address, etcd.address()), KEY);
    let (source, ()) = tokio::join!(attach(&rig, source), etcd.launch());
    assert_eq!((source.unwrap().status().generation, chain(&rig)), (2, "A".into()));
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_stopped_dropped_or_failed_source_leaves_no_task() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    let metrics = Handle::current().metrics();
    etcd.put(&listing("")).await;
    // Only the rig's listener is left once the admin's connections have closed.
    let settled = async || until(|| metrics.num_alive_tasks() == 1).await;
    settled().await;

    attach(&rig, EtcdSource::new(etcd.address(), KEY)).await.unwrap().stop().await;
    assert_eq!(metrics.num_alive_tasks(), 1);
    drop(attach(&rig, EtcdSource::new(etcd.address(), KEY)).await.unwrap());
    settled().await;
    attach(&rig, EtcdSource::new(etcd.address(), "/absent")).await.unwrap_err();
    settled().await;
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_user_is_no_obstacle_while_authentication_is_off() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    etcd.put(&listing("A")).await;
    let source = EtcdSource::new(etcd.address(), KEY).user("reader", "hunter2");
    let source = attach(&rig, source).await.unwrap();
    reaches(&source, etcd.put(&listing("B")).await).await;
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn attaching_tries_again_after_a_learner_or_an_old_auth_revision() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    etcd.put(&listing("A")).await;
    // Fails the calls to etcd whose numbers, from 0, are `chosen`.
    let failing = |status: Status, chosen: fn(u32) -> bool| {
        let calls = Arc::new(AtomicU32::new(0));
        let fail = retune::from_tonic(move |request| match calls.fetch_add(1, Ordering::Relaxed) {
            number if chosen(number) => Err(status.clone()),
            _ => Ok(request),
        });
        let chain = Chain::new().with(fail);
        attach(&rig, EtcdSource::new(etcd.address(), KEY).channel(|it| it.interceptors(chain)))
    };
    let learner = Status::failed_precondition("etcdserver: rpc not supported for learner");
    let old = Status::invalid_argument("etcdserver: revision of auth store is old");
    type Refuses = fn(u32) -> bool;
    let cases: [(_, Refuses); 3] = [
        (learner.clone(), |number| number < 20),
        (learner, |number| number % 2 == 0),
        (old, |number| number < 2),
    ];
    for (status, chosen) in cases {
        rig.set_chain(Side::Client, "");
        failing(status, chosen).await.unwrap().stop().await;
        assert_eq!(chain(&rig), "A");
    }
    let lasting = failing(Status::permission_denied("no"), |number| number == 0).await;
    assert!(lasting.unwrap_err().to_string().ends_with(": no"));
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_key_may_hold_a_service_config() {
    let (rig, etcd) = (Rig::new(), Member::start(None).await);
    etcd.put("{}").await;
    let source = attach(&rig, EtcdSource::new(etcd.address(), KEY).service_config()).await.unwrap();
    let timeout = r#"{"methodConfig": [{"name": [{}], "timeout": "3s"}]}"#;
    reaches(&source, etcd.put(timeout).await).await;
    assert_eq!(rig.channel.control().current().policy.max_timeout, Some(secs(3)));
}

#[tokio::test]
async fn an_etcd_that_never_answers_fails_the_attach_and_no_password_is_shown() {
    let (rig, mute) = (Rig::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let source = EtcdSource::new(mute.local_addr().unwrap(), KEY).user("reader", "hunter2");
    assert!(!format!("{source:?}").contains("hunter2"));

    let error = attach(&rig, source.attach_timeout(millis(50))).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read the etcd key \"/policy\": etcd did not answer in time"
    );
    assert_eq!(rig.channel.control().generation(), 1);
}

/// The PEM of an authority, and of a certificate for loopback and its key.
fn certificates() -> [String; 3] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (mut leaf, key) =
        (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
    leaf.distinguished_name = DistinguishedName::new();
    leaf.distinguished_name.push(rcgen::DnType::OrganizationName, "tests");
    [authority.pem(), leaf.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem()]
}

#[tokio::test]
#[ignore = "needs etcd on PATH"]
async fn a_reader_with_a_password_follows_over_mutual_tls_across_a_restart() {
    let (logs, rig, pems) = (Logs::capture(), Rig::new(), certificates());
    let mut etcd = Member::start(Some(pems.clone())).await;
    etcd.put(&listing("A")).await;
    let mut admin = etcd.client().await;
    for name in ["root", "reader"] {
        admin.role_add(name).await.unwrap();
        admin.user_add(name, "hunter2", None).await.unwrap();
        admin.user_grant_role(name, name).await.unwrap();
    }
    admin.role_grant_permission("reader", Permission::read(KEY)).await.unwrap();
    admin.auth_enable().await.unwrap();

    let ([authority, certificate, key], address) =
        (pems.map(String::into_bytes), etcd.tls_address());
    #[allow(deprecated, reason = "ring builds quickly, and any provider will do")]
    let provider = rustls::crypto::ring::default_provider();
    let identity = Identity::from_pem(provider, &certificate, &key);
    let tls = ClientTls::mutual(&identity.unwrap(), &authority).unwrap();
    let log_in = |key, password| {
        let source = EtcdSource::new(format!("https://{address}"), key).tls(tls.clone());
        attach(&rig, source.user("reader", password))
    };
    let refusal = |attached: Result<_, Error>| attached.unwrap_err().to_string();
    assert!(refusal(log_in(KEY, "hunter3").await).contains("authentication failed"));
    assert!(refusal(log_in("/other", "hunter2").await).contains("permission denied"));
    let source = log_in(KEY, "hunter2").await.unwrap();

    etcd.kill().await;
    etcd.launch().await;
    let root = Some(ConnectOptions::new().with_user("root", "hunter2"));
    let mut root = etcd_client::Client::connect([etcd.address().to_string()], root).await.unwrap();
    for names in ["B", "C"] {
        reaches(&source, put(&mut root, &listing(names)).await).await;
        assert_eq!(chain(&rig), names);
    }
    assert!(logs.lines_with("hunter").is_empty());
}
