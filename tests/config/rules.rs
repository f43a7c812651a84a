//! Rules, attempts, limits and balancing, as documents set them.

use crate::samples::{CLIENT, SERVER, registry};
use retune::config::{Registry, check};
use retune::{Balancer, Channel, Limits, Policy, Server, ServerPolicy, Shape};
use retune_tests::{EchoClient, EchoServer, Rig, Service, methods, note};
use tonic::{Code, Status};

use crate::stage::{PolicyFile, applied, chain, following, listing, rejected, steps, watching};

#[test]
fn every_key_of_a_client_reads_the_same_in_toml_and_json() {
    let expected = r#"interceptors: []
attempt_interceptors: ["tag"]
settings.audit: {}
settings.tag: {"request_id": "x-attempt-id"}
retry: built-in, 3 attempts, backoff from 50ms to 200ms, jitter ratio 0.2
retry.multiplier: 1.5
retry.codes: ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]
retry.attempt_timeout: 300ms
timeout: 2s
max_timeout: 10s
wait_for_ready: true
balancer: round-robin
breaker: 3 failures, cool-down 5s
health_check: "echo.Echo"
label: "git-3f2a"
methods."/echo.Echo/*".timeout: 30s
methods."/echo.Echo/*".max_timeout: none
methods."/echo.Echo/Get".attempt_interceptors: ["audit"]
methods."/echo.Echo/Get".retry: hedged, 3 attempts, 20ms apart, budget ratio 0.5
methods."/echo.Echo/Get".retry.codes: ["ABORTED"]
methods."/echo.Echo/Put".interceptors: ["audit"]
methods."/echo.Echo/Put".wait_for_ready: false
methods."/echo.Echo/Tell".retry: custom "linear", 3 attempts
methods."/echo.Echo/Tell".retry.settings: {"step": "5ms"}
methods."/echo.Echo/Tell".retry.attempt_timeout: 1s"#;
    for document in CLIENT {
        assert_eq!(check::<Policy>(&registry(), document).unwrap().to_string(), expected);
    }
}

#[test]
fn every_key_of_a_server_reads_the_same_in_toml_and_json() {
    let expected = r#"interceptors: []
settings.audit: {}
retry: disabled
timeout: 2s
max_timeout: 10s
limits.concurrency: 200
limits.queue: 1000
limits.queue_timeout: 1s
limits.rate: 5000
limits.burst: 500
label: "git-3f2a"
methods."/echo.Echo/*".timeout: none
methods."/echo.Echo/Put".interceptors: ["audit"]
methods."/echo.Echo/Put".max_timeout: 1s
methods."/echo.Echo/Put".limits.rate: 0.5"#;
    for document in SERVER {
        let checked = check::<ServerPolicy>(&registry(), document).unwrap();
        assert_eq!(checked.against(&methods()).unwrap().to_string(), expected);
    }
}

#[tokio::test]
async fn a_rules_chains_and_retry_reach_the_calls_of_its_method() {
    let (rig, file, source) = following("A").await;
    let rule = "attempt_interceptors = ['C']\n[methods.'/echo.Echo/Get']\ninterceptors = ['B']\n\
        retry = { mode = 'built-in', max_attempts = 2, codes = ['aborted'], initial_backoff = '0s' }";
    applied(&source, || file.save(&(listing("A") + rule))).await;
    rig.service.fail_with(Status::aborted("again"));

    rig.get().await.unwrap_err();
    rig.journal.expect("A B C C:Aborted C C:Aborted B:Aborted A:Aborted").await;
    rig.client().put(note("once")).await.unwrap_err();
    rig.journal.expect("A C C:Aborted A:Aborted").await;
}

#[tokio::test]
async fn what_only_publication_finds_has_its_place_and_changes_nothing() {
    let (rig, file, source) = following("A").await;
    let misspelt = listing("B") + "[methods.'/echo.Eco/*']\ntimeout = '1s'";
    assert_eq!(
        rejected(&source, || file.save(&misspelt)).await.1.to_string(),
        "line 3, column 10, at `methods.\"/echo.Eco/*\"`: \
         it matches no method; the nearest is /echo.Echo/*",
    );
    assert_eq!((rig.channel.control().generation(), chain(&rig)), (2, "A".into()));

    let bare = Rig::undeclared();
    file.save(&(listing("") + "retry.mode = 'disabled'\nmethods.'/a.B/*'.retry.mode = 'hedged'"));
    let error = watching(&file.path).attach(&bare.channel.control(), &steps(&bare.journal)).await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains("at `methods.\"/a.B/*\".retry`: retry needs to know"), "{error}");
}

#[tokio::test]
async fn a_limit_lowered_from_ten_to_eight_admits_nobody_until_fewer_than_eight_run() {
    let limit = |calls: u32| listing("") + &format!("limits.concurrency = {calls}");
    let (rig, file) = (Rig::new(), PolicyFile::new(&limit(10)));
    let source = file.attach(&rig.server.control(), &Registry::new()).await;
    let mut held = Vec::new();
    for _ in 0..10 {
        held.push(rig.hold(Shape::Unary).await);
    }
    applied(&source, || file.save(&limit(8))).await;

    // The checkpoint lets them go in the order in which they came.
    for call in held.drain(..3) {
        assert_eq!(rig.get().await.unwrap_err().code(), Code::ResourceExhausted);
        rig.service.hold.release();
        call.await.unwrap().unwrap();
    }
    held.push(rig.hold(Shape::Unary).await);
    assert_eq!(rig.service.running(), 8);
    assert_eq!(rig.get().await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_document_without_limits_has_none_whatever_the_builder_set() {
    let limits = Limits { concurrency: Some(1), ..Limits::default() };
    let (rig, file) = (Rig::with(|it| it.limits(limits), |it| it), PolicyFile::new(&listing("")));
    file.attach(&rig.server.control(), &Registry::new()).await.stop().await;
    let _held = rig.hold(Shape::Unary).await;
    rig.get().await.unwrap();
}

#[tokio::test]
async fn the_builders_balancer_holds_wherever_a_document_names_none() {
    let (services, mut servers) = ([Service::default(), Service::default()], Vec::new());
    for service in &services {
        let builder = Server::builder().add_service(EchoServer::new(service.clone()));
        servers.push(builder.bind("127.0.0.1:0").await.unwrap());
    }
    let target = format!("{},{}", servers[0].local_addr(), servers[1].local_addr());
    let channel = Channel::builder(target).balancer(Balancer::PickFirst).build().unwrap();
    let mut client = EchoClient::new(channel.clone());
    let mut reaches_the_second = async || {
        for _ in 0..20 {
            client.get(note("which")).await.unwrap();
        }
        !services[1].take_arrivals().is_empty()
    };
    let file = PolicyFile::new(&(listing("") + "balancer = 'round-robin'"));
    let source = file.attach(&channel.control(), &Registry::new()).await;
    let is_ready = |it: &retune::EndpointReport| it.state == retune::EndpointState::Ready;
    reaches_the_second().await;
    retune_tests::until(|| channel.control().report().endpoints.iter().all(is_ready)).await;
    assert!(reaches_the_second().await);

    applied(&source, || file.save(&(listing("") + "timeout = '9s'"))).await;
    assert!(!reaches_the_second().await);
}
