//! Documents that ask for a rollout, and the file that a source remembers.

use std::os::unix::fs::PermissionsExt;

use retune::config::{Attached, Error, Group, Registry, check};
use retune::{ClientLayer, Control, Policy, Verdict};
use retune_tests::secs;

use crate::stage::{PolicyFile, applied, listing, rejected, watching, when};

fn control() -> Control {
    ClientLayer::builder().build().unwrap().control()
}

fn guarded(timeout: u64) -> String {
    format!("rollout = {{}}\ntimeout = '{timeout}s'\n{}", listing(""))
}

fn timeout(control: &Control) -> Option<u64> {
    control.current().policy.timeout.map(|timeout| timeout.as_secs())
}

async fn trying(source: &Attached, file: &PolicyFile, document: &str) {
    file.save(document);
    let status = when(source, |it| it.rollouts.values().any(|it| it.verdict.is_none())).await;
    assert!(!status.is_current() && !status.overridden, "{status}");
}

#[test]
fn a_bad_rollout_is_shown_at_its_key() {
    for (table, key) in [
        ("shares = [0.5, 0.1]", "shares"),
        ("shares = [5]", "shares"),
        ("step = '0s'", "step"),
        ("ignore = ['BUSY']", "ignore[0]"),
        ("steps = 1", "steps"),
    ] {
        let document = format!("{}rollout = {{ {table} }}", listing(""));
        let error = check::<Policy>(&Registry::new(), document).unwrap_err().to_string();
        assert!(
            error.starts_with("line 3") && error.contains(&format!("`rollout.{key}`")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_document_is_applied_when_it_is_promoted_and_never_tried_after_a_rollback() {
    let (control, file) = (control(), PolicyFile::new(&guarded(1)));
    let source = file.attach(&control, &Registry::new()).await;
    assert_eq!(timeout(&control), Some(1));

    trying(&source, &file, &guarded(2)).await;
    assert_eq!(timeout(&control), Some(1));
    let status = applied(&source, || _ = control.promote().unwrap()).await;
    assert!(status.is_current() && status.rollouts[""].verdict == Some(Verdict::Promoted));

    trying(&source, &file, &guarded(3)).await;
    control.abort().unwrap();
    let after = when(&source, |status| status.stale).await;
    assert_eq!((after.revision, after.overridden), (status.revision, false));
    applied(&source, || file.save(&guarded(2))).await;
    let (_, error) = rejected(&source, || file.save(&guarded(3))).await;
    assert_eq!(error, Error::RolledBack { reason: "it was aborted".to_owned() });

    // One that was only superseded may come again.
    trying(&source, &file, &guarded(4)).await;
    control.set_timeout(Some(secs(9))).unwrap();
    assert!(!when(&source, |status| status.overridden).await.stale);
    applied(&source, || file.save(&listing(""))).await;
    trying(&source, &file, &guarded(4)).await;
}

#[tokio::test]
async fn an_edit_that_leaves_the_policy_alone_does_not_restart_its_rollout() {
    let (control, file) = (control(), PolicyFile::new(&guarded(1)));
    let source = file.attach(&control, &Registry::new()).await;
    trying(&source, &file, &guarded(2)).await;
    let first = source.status().rollouts[""].clone();

    file.save(&format!("# A remark.\n{}", guarded(2)));
    let status = when(&source, |status| status.rollouts[""].revision != first.revision).await;
    assert_eq!(status.rollouts[""].generation, first.generation);
}

#[tokio::test]
async fn each_member_has_its_own_verdict_and_is_remembered_with_its_own_part() {
    let document = |timeout| {
        let every = format!("channels.'*' = {{ timeout = '{timeout}s', interceptors = [] }}");
        format!("version = 1\nrollout = {{}}\n{every}\nchannels.c.timeout = '7s'")
    };
    let file = PolicyFile::new(&document(1));
    let start = async || {
        let ([a, b, c], registry) = ([control(), control(), control()], Registry::new());
        let group = Group::new().with("a", &a, &registry).with("b", &b, &registry);
        let source = watching(&file.path).remember_in(file.directory.path().join("kept"));
        (source.attach_group(&group.with("c", &c, &registry)).await.unwrap(), [a, b, c])
    };
    let (source, [a, b, c]) = start().await;
    trying(&source, &file, &document(2)).await;
    assert_eq!((source.status().rollouts.len(), c.generation()), (2, 2));
    a.promote().unwrap();
    b.abort().unwrap();
    let status = when(&source, |it| it.rollouts.values().all(|it| it.verdict.is_some())).await;
    assert!(status.to_string().contains("rolled back: b: it was aborted"), "{status}");
    source.stop().await;

    let (source, controls) = start().await;
    assert_eq!(controls.each_ref().map(timeout), [Some(2), Some(1), Some(7)]);
    assert!(source.status().stale && controls[1].report().rollout.is_none());
}

#[tokio::test]
async fn a_start_falls_back_on_the_remembered_document_unless_that_is_damaged_or_refused() {
    let file = PolicyFile::new(&guarded(1));
    let kept = file.directory.path().join("kept");
    let start = async |registry: Registry| {
        let control = control();
        let source = watching(&file.path).remember_in(&kept).attach(&control, &registry).await?;
        let status = source.status();
        source.stop().await;
        Ok::<_, Error>((timeout(&control), status))
    };
    assert!(start(Registry::new()).await.unwrap().1.is_current());
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(start(Registry::new()).await.unwrap().1.is_current());

    let onto_itself = watching(&file.path).remember_in(&file.path);
    let refusal = onto_itself.attach(&control(), &Registry::new()).await.unwrap_err();
    assert!(refusal.to_string().contains("needs another file"), "{refusal}");

    file.save("version = ");
    assert!(matches!(start(Registry::new()).await, Ok((Some(1), status)) if status.stale));
    std::fs::remove_file(&file.path).unwrap();
    assert!(matches!(start(Registry::new()).await, Ok((Some(1), status)) if status.stale));

    let strict = Registry::with_stock().require(["audit"]);
    assert!(matches!(start(strict.clone()).await, Err(Error::Missing { .. })));
    file.save(&guarded(2).replace("[]", "['audit']"));
    let (timeout, status) = start(strict).await.unwrap();
    assert!(timeout == Some(2) && status.to_string().contains("is required"), "{status}");

    let mut bytes = std::fs::read(&kept).unwrap();
    bytes[30] ^= 1;
    std::fs::write(&kept, bytes).unwrap();
    file.save(&guarded(3));
    let (timeout, status) = start(Registry::with_stock()).await.unwrap();
    assert!(timeout == Some(3) && status.to_string().contains("it is damaged"), "{status}");
}
