//! Weights, labels, `prefer`, `hash` and pickers, as documents and service configs set them.

use retune::config::{Error, Registry, check};
use retune::{Balancer, Limits, Policy, ServerPolicy};
use retune_tests::Rig;

use crate::stage::{PolicyFile, listing};

fn registry() -> Registry {
    Registry::new().picker("first", Balancer::PickFirst)
}

#[tokio::test]
async fn each_key_reaches_the_policy() {
    let keys = r#"
        balancer = { hash = "x-user", fallback = "round-robin" }
        prefer = { zone = "eu-1a" }
        endpoints."127.0.0.1:50051".weight = 0
        endpoints."127.0.0.1:50052" = { weight = 0.5, labels.zone = "eu-1a" }
        methods."/echo.Echo/Get".balancer.hash = "x-order"
        methods."/echo.Echo/Put".balancer.custom = "first"
        methods."/echo.Echo/Chat".balancer = "least-loaded"
    "#;
    let (rig, file) = (Rig::new(), PolicyFile::new(&(listing("") + keys)));
    let _source = file.attach(&rig.channel.control(), &registry()).await;
    let policy = rig.channel.control().current().policy;
    assert_eq!(
        (policy.hash.as_deref(), policy.balancer),
        (Some("x-user"), Some(Balancer::RoundRobin))
    );
    assert_eq!(
        Vec::from_iter(policy.endpoints.values().map(|it| it.weight)),
        [Some(0.0), Some(0.5)]
    );
    assert_eq!(policy.prefer["zone"], "eu-1a");
    assert_eq!(policy.endpoints["127.0.0.1:50052"].labels, policy.prefer);
    let rule = |method: &str| &policy.methods[&format!("/echo.Echo/{method}")];
    assert_eq!(rule("Get").hash.as_deref(), Some("x-order"));
    assert_eq!(rule("Put").picker.as_ref().unwrap().name(), "first");
    assert_eq!(rule("Chat").balancer, Some(Balancer::LeastLoaded));
}

#[test]
fn a_bad_key_is_shown_at_its_place() {
    for (line, key, start) in [
        ("endpoints.'a:1'.weight = -1", "endpoints.\"a:1\".weight", "`weight` must be from 0"),
        ("endpoints.'a:1'.weight = '1'", "endpoints.\"a:1\".weight", "expected a number"),
        ("endpoints.'a:1'.wait = 1", "endpoints.\"a:1\".wait", "unknown key `wait`"),
        ("endpoints = ['a:1']", "endpoints", "expected a table"),
        ("prefer.zone = 1", "prefer.zone", "expected a string"),
        ("balancer.hash = 'user-bin'", "balancer.hash", "`hash` must be letters"),
        ("balancer.hash = ':path'", "balancer.hash", "`hash` must be letters"),
        ("balancer.hash = 'grpc-timeout'", "balancer.hash", "`hash` must be a name that neither"),
        (
            "balancer.custom = 'last'",
            "balancer.custom",
            "unknown picker `last`; the choices are `first`",
        ),
        (
            "balancer = { hash = 'a', custom = 'first' }",
            "balancer.custom",
            "give `hash` or `custom`",
        ),
        ("balancer.fallback = 'pick-first'", "balancer", "the key `hash` or `custom` is missing"),
        ("balancer.key = 'a'", "balancer.key", "unknown key `key`"),
        (
            "methods.'/a.B/*'.balancer.hash = 'te'",
            "methods.\"/a.B/*\".balancer.hash",
            "`hash` must",
        ),
    ] {
        let error = check::<Policy>(&registry(), listing("") + line).unwrap_err();
        let Error::Invalid { place, reason } = &error else { panic!("{error}") };
        assert_eq!((place.position.unwrap().0, place.key.as_str()), (3, key), "{error}");
        assert!(reason.starts_with(start), "{error}");
    }
    let on_a_server = check::<ServerPolicy>(&registry(), listing("") + "prefer.zone = 'a'");
    assert!(on_a_server.unwrap_err().to_string().contains("for clients only"));
}

#[test]
fn ring_hash_becomes_hash_where_it_names_a_header() {
    let mut policy = Policy::default();
    policy.endpoint("a:1").weight = Some(0.0);
    policy.rule("/a.B/*").limits = Limits { rate: Some(1.0), ..Limits::default() };
    let mut import = |options: &str| {
        let choices =
            format!(r#"[{{"ring_hash_experimental": {options}}}, {{"round_robin": {{}}}}]"#);
        let imported =
            policy.import_service_config(format!(r#"{{"loadBalancingConfig": {choices}}}"#));
        assert_eq!(
            (policy.endpoints.len(), policy.methods.len()),
            (1, 1),
            "an import spares these"
        );
        imported.map(|it| (policy.hash.clone(), policy.balancer, it.not_applied.len()))
    };
    let by_user = Some("x-user".to_owned());
    assert_eq!(import(r#"{"requestHashHeader": "x-user"}"#).unwrap(), (by_user.clone(), None, 0));
    let sized = r#"{"request_hash_header": "x-user", "minRingSize": 10}"#;
    assert_eq!(import(sized).unwrap(), (by_user, None, 1));
    assert_eq!(import("{}").unwrap(), (None, Some(Balancer::RoundRobin), 1));
    let binary = import(r#"{"requestHashHeader": "user-bin"}"#).unwrap_err().to_string();
    assert!(binary.contains("requestHashHeader") && binary.contains("no `-bin`"), "{binary}");
}
