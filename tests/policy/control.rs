//! Seeing and undoing what is running.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::FutureExt;
use retune::{Chain, Error, Shape, from_fn};
use retune_tests::{GET, Rig, Side, secs};

#[tokio::test(start_paused = true)]
async fn an_update_that_gives_up_or_fails_publishes_nothing() {
    let control = Rig::new().channel.control();
    let try_with = |result: fn() -> Result<ControlFlow<()>, Box<dyn std::error::Error>>| {
        control.try_update(|policy| {
            policy.timeout = Some(secs(1));
            result()
        })
    };
    assert_eq!(try_with(|| Ok(ControlFlow::Break(()))).unwrap(), None);
    assert_eq!(try_with(|| Err("not now".into())).unwrap_err().to_string(), "not now");
    assert_eq!((control.generation(), control.current().policy.timeout), (1, None));
    assert_eq!(try_with(|| Ok(ControlFlow::Continue(()))).unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_conditional_publish_fails_once_its_generation_is_replaced() {
    let control = Rig::new().channel.control();
    let mut seen = control.current();
    seen.policy.label = Some("mine".into());
    assert_eq!(control.publish_if(seen.generation, seen.policy.clone()).unwrap(), 2);
    let late = control.publish_if(seen.generation, Default::default());
    assert!(matches!(late, Err(Error::Superseded { expected: 1 })));
    assert_eq!(control.report().label.as_deref(), Some("mine"));
}

#[tokio::test(start_paused = true)]
async fn restoring_a_snapshot_undoes_every_change_as_a_new_generation() {
    let rig = Rig::new();
    let control = rig.server.control();
    rig.set_chain(Side::Server, "A");
    let good = control.current();
    control.update(|policy| policy.rule(GET).set_interceptors(rig.journal.chain("B"))).unwrap();
    assert_eq!(control.restore(&good).unwrap(), 4);
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "A A:Ok");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_tells_of_the_latest_generation_and_ends_at_stop() {
    let rig = Rig::new();
    let mut generations = rig.channel.control().subscribe();
    assert!(generations.next().now_or_never().is_none());
    rig.set_chain(Side::Client, "A");
    rig.set_chain(Side::Client, "B");
    assert_eq!(generations.next().await, Some(3));
    rig.set_timeout(Side::Client, Some(secs(0))).unwrap_err();
    assert!(generations.next().now_or_never().is_none());

    let (last, ()) = tokio::join!(generations.next(), rig.stop(Side::Client, secs(1)));
    assert_eq!((last, generations.next().await), (None, None));
    assert_eq!(rig.channel.control().subscribe().next().await, None);
}

#[tokio::test(start_paused = true)]
async fn an_interceptor_with_a_weak_control_is_freed_with_its_channel() {
    let (rig, alive) = (Rig::new(), Arc::new(()));
    let held = (rig.channel.control().downgrade(), Arc::clone(&alive));
    let publisher = from_fn("publisher", move |call, next| {
        let (control, _alive) = &held;
        control.upgrade().unwrap().set_timeout(Some(secs(1))).unwrap();
        Box::pin(next.run(call))
    });
    rig.set_interceptors(Side::Client, Chain::new().with(publisher)).unwrap();
    rig.get().await.unwrap();
    let mut generations = rig.channel.control().subscribe();
    drop(rig);
    assert_eq!((Arc::strong_count(&alive), generations.next().await), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_report_says_what_is_running() {
    let rig = Rig::new();
    rig.set_chain(Side::Client, "old");
    let _held = rig.hold(Shape::Unary).await;
    let control = rig.channel.control();
    let edit = |policy: &mut retune::Policy| {
        (policy.label, policy.interceptors) = (Some("git-3f2a".into()), rig.journal.chain("A B"));
        policy.timeout = Some(secs(2));
        policy.rule(GET).set_timeout(None);
        policy.rule(GET).set_retry(crate::steady(2));
    };
    control.update(edit).unwrap();

    let report = control.report();
    assert_eq!((report.generation, report.label.as_deref()), (3, Some("git-3f2a")));
    assert_eq!((report.in_flight, &report.retired[..], report.endpoints.len()), (1, &[2][..], 1));
    let scopes = report.scopes.iter();
    let scopes =
        scopes.map(|it| (&*it.scope, it.interceptors.join(" "), it.retry, it.timeout.as_deref()));
    let expected = [
        ("*", "A B".into(), None, Some("2s")),
        (GET, String::new(), Some("built-in"), Some("none")),
    ];
    assert_eq!(scopes.collect::<Vec<_>>(), expected);
}
