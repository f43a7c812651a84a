//! Attaching a source, sharing the control with code, and stopping.

use std::sync::{Mutex, mpsc};

use retune::config::{Error, Registry};
use retune::{Channel, Policy, Server};
use retune_tests::{
    EchoClient, EchoServer, GET, Journal, Logs, Rig, Service, Side, note, secs, until,
};
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use crate::stage::{
    PolicyFile, applied, chain, following, listing, rejected, steps, watching, when,
};

#[tokio::test]
async fn attaching_applies_the_first_document_or_fails_and_changes_nothing() {
    let (rig, file) = (Rig::new(), PolicyFile::new(""));
    let (control, registry) = (rig.channel.control(), steps(&rig.journal));
    let attach = |path| watching(path).attach(&control, &registry);
    let absent = file.path.with_file_name("absent/policy.toml");

    assert!(matches!(attach(&file.path).await, Err(Error::Invalid { .. })));
    assert!(matches!(attach(&absent).await, Err(Error::Missing { .. })));
    assert!(matches!(attach(file.directory.path()).await, Err(Error::Unreachable { .. })));
    assert_eq!(control.generation(), 1);

    file.save(&(listing("A B") + "timeout = '3s'\nretry.mode = 'built-in'"));
    let status = attach(&file.path).await.unwrap().status();
    assert!(status.is_current());
    assert_eq!((status.generation, control.generation(), chain(&rig)), (2, 2, "A B".into()));
    assert_eq!(control.current().policy.timeout, Some(secs(3)));

    rig.channel.stop(secs(1)).await;
    assert_eq!(attach(&file.path).await.unwrap_err(), Error::Stopped);
}

#[tokio::test]
async fn retry_on_a_channel_without_methods_is_rejected_at_its_key() {
    let (rig, file) =
        (Rig::undeclared(), PolicyFile::new(&(listing("") + "retry.mode = 'built-in'")));
    let attached = watching(&file.path).attach(&rig.channel.control(), &Registry::new()).await;
    let error = attached.unwrap_err().to_string();
    assert!(error.starts_with("line 3, column 1, at `retry`: retry needs to know"), "{error}");
}

#[tokio::test]
async fn a_request_that_arrives_while_the_source_is_slow_waits_for_the_first_chain() {
    let (journal, service, file) =
        (Journal::default(), Service::default(), PolicyFile::new(&listing("A")));
    let (release, released) = mpsc::channel();
    let (released, slow) = (Mutex::new(released), journal.clone());
    let registry = Registry::new().interceptor("A", move |()| {
        slow.write("making");
        released.lock().unwrap().recv()?;
        Ok(slow.step("A"))
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let channel = Channel::builder(listener.local_addr().unwrap()).build().unwrap();
    let unbound = Server::builder().add_service(EchoServer::new(service.clone())).build().unwrap();

    let start = async {
        let source = file.attach(&unbound.control(), &registry).await;
        (unbound.serve(listener), source)
    };
    let early = async { EchoClient::new(channel.clone()).get(note("early")).await };
    let meanwhile = async {
        journal.expect("making").await;
        assert_eq!((channel.control().in_flight(), service.arrivals().len()), (1, 0));
        release.send(()).unwrap();
    };
    let (_running, reply, ()) = tokio::join!(start, early, meanwhile);
    reply.unwrap();
    journal.expect("A A:Ok").await;
}

#[tokio::test]
async fn attaching_over_a_chain_from_code_needs_the_required_names_even_if_none() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&listing("B")));
    rig.set_chain(Side::Client, "auth");
    let (control, registry) = (rig.channel.control(), steps(&rig.journal));

    let error = watching(&file.path).attach(&control, &registry).await.unwrap_err();
    assert_eq!(error, Error::RequiredUndeclared { installed: vec!["auth".into()] });
    assert_eq!((control.generation(), chain(&rig)), (2, "auth".into()));

    file.attach(&control, &registry.require([])).await.stop().await;
    assert_eq!(chain(&rig), "B");
}

#[tokio::test]
async fn a_setter_holds_until_the_next_document_and_shows_in_the_status() {
    let (rig, file, source) = following("A").await;
    rig.set_timeout(Side::Client, Some(secs(1))).unwrap();
    assert!(!when(&source, |status| status.overridden).await.is_current());

    assert!(applied(&source, || file.save(&listing("B"))).await.is_current());
    assert_eq!(rig.channel.control().current().policy.timeout, None);
}

#[tokio::test]
async fn a_later_document_does_not_silently_drop_what_code_has_added() {
    let (rig, file, source) = following("A").await;
    let control = rig.channel.control();
    control.update(|policy| policy.interceptors.push(rig.journal.step("auth"))).unwrap();

    let (_, error) = rejected(&source, || file.save(&listing("B"))).await;
    assert_eq!(error, Error::RequiredUndeclared { installed: vec!["auth".into()] });
    assert_eq!((control.generation(), chain(&rig)), (3, "A auth".into()));
}

#[tokio::test]
async fn no_document_silently_drops_an_attempt_interceptor_or_a_rules_from_code() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&listing("")));
    let control = rig.channel.control();
    let install = |policy: &mut Policy| {
        policy.attempt_interceptors = rig.journal.chain("bearer");
        policy.rule(GET).set_interceptors(rig.journal.chain("auth"));
    };
    control.update(install).unwrap();

    let error = watching(&file.path).attach(&control, &Registry::new()).await.unwrap_err();
    let installed = vec!["bearer".into(), "auth".into()];
    assert_eq!((error, control.generation()), (Error::RequiredUndeclared { installed }, 2));
}

#[tokio::test]
async fn a_document_follows_a_restored_snapshot_of_an_earlier_one() {
    let (rig, file, source) = following("A").await;
    let control = rig.channel.control();
    let earlier = control.current();
    applied(&source, || file.save(&listing("B"))).await;
    control.restore(&earlier).unwrap();
    when(&source, |status| status.overridden).await;

    assert!(applied(&source, || file.save(&listing("C"))).await.is_current());
    assert_eq!(chain(&rig), "C");
}

#[tokio::test]
async fn a_source_learns_of_an_override_and_of_stop_with_no_time_passing() {
    let (rig, _file, source) = following("A").await;
    tokio::time::pause();
    rig.set_timeout(Side::Client, Some(secs(1))).unwrap();
    until(|| source.status().overridden).await;
    rig.channel.stop(secs(0)).await;
    until(|| source.status().stopped).await;
}

#[tokio::test]
async fn dropping_the_handle_warns_keeps_the_policy_and_leaves_no_task() {
    let logs = Logs::capture();
    let (rig, _file, source) = following("A").await;
    let (mut status, metrics) = (source.subscribe(), Handle::current().metrics());
    let tasks = metrics.num_alive_tasks();

    drop(source);
    status.wait_for(|status| status.stopped).await.unwrap();
    until(|| metrics.num_alive_tasks() == tasks - 1).await;
    assert_eq!(logs.lines_with("handle was dropped").len(), 1);
    assert_eq!(chain(&rig), "A");
}

#[tokio::test]
async fn a_detached_source_runs_until_its_channel_stops() {
    let logs = Logs::capture();
    let (rig, file, source) = following("A").await;
    let mut status = source.subscribe();
    source.detach();

    file.save(&listing("B"));
    status.wait_for(|status| status.generation == 3).await.unwrap();
    rig.channel.stop(secs(1)).await;
    status.wait_for(|status| status.stopped).await.unwrap();
    assert!(logs.lines_with("WARN").is_empty());
}
