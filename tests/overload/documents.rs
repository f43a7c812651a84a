//! The keys of `limits` in a document, and how bad ones are rejected.

use retune::config::{FileSource, Registry, check};
use retune::{Channel, KeyedLimits, LimitKey, Limits, Server, ServerPolicy};

use crate::{by_tenant, concurrency};

fn document(lines: &str) -> String {
    format!("version = 1\ninterceptors = []\n{lines}")
}

fn read(lines: &str) -> Result<ServerPolicy, String> {
    let checked = check::<ServerPolicy>(&Registry::new(), document(lines));
    checked.map(|it| it.policy).map_err(|error| error.to_string())
}

#[test]
fn each_key_has_its_counterpart_in_code() {
    let policy = read(
        r#"limits.concurrency = "auto"
        limits.key.metadata = "x-tenant"
        limits.per_key = { concurrency = 50, rate = 100, burst = 200 }
        limits.keys.batch = { weight = 0.1 }
        methods."/shop.Feed/Watch".limits = "none"
        methods."/shop.Reports/*".limits = { concurrency = 20, queue = 5, key = "peer-ip" }"#,
    );
    let (mut policy, mut keyed) = (policy.unwrap(), by_tenant());
    let caps = &mut keyed.per_key;
    (caps.concurrency, caps.rate, caps.burst) = (Some(50), Some(100.0), Some(200));
    keyed.key_mut("batch").weight = Some(0.1);
    assert_eq!((policy.limits, &policy.keyed_limits), (Limits::AUTO, &Some(keyed)));
    assert_eq!(policy.rule("/shop.Feed/Watch").limits, Limits::EXEMPT);
    let reports = policy.rule("/shop.Reports/*");
    assert_eq!(reports.limits, concurrency(20, 5));
    assert_eq!(reports.keyed_limits, Some(KeyedLimits::new(LimitKey::PeerIp)));
}

#[test]
fn bad_limits_are_rejected_with_their_place() {
    let keyed = |rest| format!("limits.key = 'peer-ip'\nlimits.{rest}");
    for (lines, place, reason) in [
        ("limits.per_key.rate = 1".into(), "limits.per_key", "needs a `key`"),
        ("limits.keys.a.weight = 1".into(), "limits.keys", "needs a `key`"),
        (keyed("keys.a.weight = 0"), "limits.keys.a.weight", "must be from 0.000001"),
        (keyed("keys.a.weight = -1"), "limits.keys.a.weight", "must be from 0.000001"),
        (keyed("keys.a.wieght = 1"), "limits.keys.a.wieght", "`weight`"),
        (keyed("per_key.burst = 1"), "limits.per_key.burst", "only with `rate`"),
        (keyed("per_key.concurrency = 0"), "limits.per_key.concurrency", "from 1"),
        ("limits.key = 'x-tenant'".into(), "limits.key", "key.metadata"),
        ("limits.key.metadata = 'X Tenant'".into(), "limits.key", "lower case"),
        ("limits.key.metadata = 'grpc-timeout'".into(), "limits.key", "reserves"),
        ("limits.concurrency = 'adaptive'".into(), "limits.concurrency", "`auto`"),
        ("limits.concurrency = 4294967294".into(), "limits.concurrency", "from 1"),
        ("methods.'/a.B/*'.limits = 'off'".into(), "limits", "`none`"),
    ] {
        let error = read(&lines).unwrap_err();
        assert!(error.contains(place) && error.contains(reason), "{lines}: {error}");
    }
}

#[tokio::test]
async fn a_key_that_the_carrier_lacks_is_rejected_with_its_place() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = |lines| {
        std::fs::write(&file, document(lines)).unwrap();
        FileSource::new(file.path())
    };
    let (server, registry) = (Server::builder().build().unwrap(), Registry::new());
    for (lines, reason) in [
        ("limits.key = 'peer-identity'", "asks no client for a certificate"),
        ("methods.'/a.B/*'.limits.key = 'peer-identity'", "asks no client for a certificate"),
        ("limits = 'none'", "only in a rule"),
    ] {
        let error =
            source(lines).attach(&server.control(), &registry).await.unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains(reason), "{error}");
    }
    let channel = Channel::builder(retune::memory::pair().0).build().unwrap();
    let error = source("limits.key = 'peer-ip'").attach(&channel.control(), &registry).await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains("line 3") && error.contains("from metadata on a client"), "{error}");
}
