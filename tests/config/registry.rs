//! When factories run, and what happens when they fail.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use retune::config::{FactoryError, Registry};
use retune::{Call, Chain, FailedAttempt, Interceptor, Next, Outcome};
use retune_tests::{Journal, Logs, Rig};
use serde::Deserialize;
use tonic::Status;

use crate::stage::{PolicyFile, applied, chain, listing, rejected, steps};

#[derive(Deserialize)]
struct Weight {
    weight: f64,
}

/// Writes down how many calls this instance has seen.
struct Counter(AtomicU32, Journal);

impl Interceptor for Counter {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.1.write((self.0.fetch_add(1, Ordering::Relaxed) + 1).to_string());
        next.run(call).await
    }
}

fn with_counter(journal: &Journal) -> Registry {
    let journal = journal.clone();
    steps(&Journal::default()).interceptor("count", move |Weight { weight }| {
        assert!(weight > 0.0, "a panic in a factory");
        Ok(Counter(AtomicU32::new(0), journal.clone()))
    })
}

fn weighing(names: &str, weight: &str) -> String {
    listing(names) + "settings.count.weight = " + weight
}

#[tokio::test]
async fn an_interceptor_keeps_its_state_until_its_own_settings_change() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&weighing("count", "1")));
    let source = file.attach(&rig.channel.control(), &with_counter(&rig.journal)).await;
    rig.get().await.unwrap();

    let moved = r#"{"settings": {"count": {"weight": 1.0}}, "timeout": "9s",
        "interceptors": ["A", "count"], "version": 1}"#;
    applied(&source, || file.save(moved)).await;
    rig.get().await.unwrap();

    // The factory runs for this one, but what it makes is never used.
    rejected(&source, || file.save(&(weighing("count", "2") + "\ntimeout = '0s'"))).await;
    applied(&source, || file.save(&weighing("count B", "1"))).await;
    rig.get().await.unwrap();

    applied(&source, || file.save(&weighing("count B", "2"))).await;
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "1 2 3 1");
}

#[tokio::test]
async fn a_name_has_one_instance_in_every_chain() {
    let elsewhere =
        "\nattempt_interceptors = ['count']\nmethods.'/echo.Echo/*'.interceptors = ['count']";
    let (rig, file) = (Rig::new(), PolicyFile::new(&weighing("count", "1")));
    let source = file.attach(&rig.channel.control(), &with_counter(&rig.journal)).await;
    rig.get().await.unwrap();
    applied(&source, || file.save(&(weighing("", "1") + elsewhere))).await;
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "1 2 3");
}

#[tokio::test]
async fn a_stateful_factory_is_given_the_instance_that_was_last_applied() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&weighing("count", "1")));
    let journal = rig.journal.clone();
    let make = move |Weight { weight }, old: Option<&Counter>| {
        let count = old.map_or(0, |old| old.0.load(Ordering::Relaxed));
        Ok(Counter(AtomicU32::new(count * weight as u32), journal.clone()))
    };
    let registry = Registry::new().stateful_interceptor("count", make);
    let source = file.attach(&rig.channel.control(), &registry).await;
    rig.get().await.unwrap();

    rejected(&source, || file.save(&(weighing("count", "7") + "\ntimeout = '0s'"))).await;
    applied(&source, || file.save(&weighing("count", "10"))).await;
    rig.get().await.unwrap();

    for names in ["", "count"] {
        applied(&source, || file.save(&weighing(names, "10"))).await;
    }
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "1 11 1");
}

#[tokio::test]
async fn a_composite_is_made_again_only_when_a_part_changes() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&weighing("group", "1")));
    let journal = rig.journal.clone();
    let registry = with_counter(&rig.journal).composite("group", move |(), parts| {
        journal.write("made");
        Ok(parts.get(&["count"])?.into_iter().collect::<Chain>())
    });
    let source = file.attach(&rig.channel.control(), &registry).await;
    rig.get().await.unwrap();
    for (names, weight) in [("A group", "1"), ("count", "1"), ("group", "1"), ("group", "2")] {
        applied(&source, || file.save(&weighing(names, weight))).await;
        rig.get().await.unwrap();
    }
    assert_eq!(rig.journal.take(), "made 1 2 3 made 4 made 1");
}

#[tokio::test]
async fn a_custom_retry_policy_keeps_its_instance_when_only_its_attempts_change() {
    #[derive(Deserialize)]
    struct Pause {
        pause: Duration,
    }
    let document = |attempts: u32, pause: &str| {
        listing("")
            + &format!("[retry]\nmode = 'custom'\npolicy = 'fixed'\nmax_attempts = {attempts}\n")
            + &format!("settings.pause = '{pause}'")
    };
    let (rig, file) = (Rig::new(), PolicyFile::new(&document(2, "1ms")));
    let journal = rig.journal.clone();
    let registry = Registry::new().retry_policy("fixed", move |Pause { pause }| {
        journal.write(format!("{pause:?}"));
        Ok(move |_: &FailedAttempt<'_>| Some(pause))
    });
    rig.service.fail_with(Status::aborted("again"));
    let source = file.attach(&rig.channel.control(), &registry).await;

    for (attempts, pause) in [(5, "1ms"), (3, "2ms")] {
        applied(&source, || file.save(&document(attempts, pause))).await;
        rig.get().await.unwrap_err();
        assert_eq!(rig.service.take_arrivals().len(), attempts as usize);
    }
    assert_eq!(rig.journal.take(), "1ms 2ms");
}

#[tokio::test]
async fn a_factory_that_fails_or_panics_costs_only_its_document() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&listing("A")));
    let refuse = |()| Err::<Counter, FactoryError>("no\nkey".into());
    let registry = with_counter(&rig.journal).interceptor("refuse", refuse);
    let source = file.attach(&rig.channel.control(), &registry).await;

    let (_, error) = rejected(&source, || file.save(&weighing("count", "0"))).await;
    assert_eq!(error.to_string(), "line 3, column 10, at `settings.count`: its factory panicked");
    let (_, error) = rejected(&source, || file.save(&listing("refuse"))).await;
    assert_eq!(error.to_string(), r"line 2, column 17, at `interceptors[0]`: no\nkey");
    assert_eq!(chain(&rig), "A");

    applied(&source, || file.save(&listing("B"))).await;
    assert_eq!(chain(&rig), "B");
}

#[tokio::test]
async fn a_panicking_destructor_does_not_end_the_source() {
    struct Bomb;
    impl Interceptor for Bomb {
        async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
            next.run(call).await
        }
    }
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("a panic in a destructor");
        }
    }
    let (logs, rig, file) = (Logs::capture(), Rig::new(), PolicyFile::new(&listing("bomb")));
    let registry = steps(&rig.journal).interceptor("bomb", |()| Ok(Bomb));
    let source = file.attach(&rig.channel.control(), &registry).await;
    for names in ["A", "B"] {
        applied(&source, || file.save(&listing(names))).await;
        assert_eq!(chain(&rig), names);
    }
    assert_eq!(logs.lines_with("destructor panicked").len(), 1);
}

#[test]
fn a_table_of_settings_may_have_keys_of_any_plain_type() {
    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Tenant(String);

    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    enum Tier {
        Gold,
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "they are only shown")]
    struct Quotas {
        tenants: BTreeMap<Tenant, u32>,
        tiers: BTreeMap<Tier, u32>,
        ports: BTreeMap<u16, u32>,
        offsets: BTreeMap<i8, u32>,
        flags: BTreeMap<bool, u32>,
    }

    let journal = Journal::default();
    let seen = journal.clone();
    let registry = Registry::new().interceptor("quota", move |quotas: Quotas| {
        seen.write(format!("{quotas:?}"));
        Ok(seen.step("quota"))
    });
    let with_port = |port: &str| {
        let rest = "tenants.7 = 1\ntiers.Gold = 2\noffsets.-1 = 4\nflags.true = 5";
        let document = listing("quota") + &format!("[settings.quota]\nports.{port} = 3\n{rest}");
        retune::config::check::<retune::Policy>(&registry, document).map_err(|it| it.to_string())
    };
    with_port("443").unwrap();
    assert_eq!(
        journal.take(),
        "Quotas { tenants: {Tenant(\"7\"): 1}, tiers: {Gold: 2}, ports: {443: 3}, offsets: {-1: 4}, \
         flags: {true: 5} }"
    );
    for port in ["https", "70000"] {
        let error = with_port(port).unwrap_err();
        assert!(error.starts_with("line 4") && error.contains(port), "{error}");
    }
}
