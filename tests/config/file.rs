//! The ways in which files change.

use std::fs::{self, File};
use std::io::Write;
#[cfg(unix)]
use std::os::unix::fs::symlink;

use retune::config::{Error, Revision};
use retune_tests::{Logs, Rig, millis};
use tempfile::TempDir;

use crate::stage::{
    PolicyFile, applied, chain, following, listing, rejected, steps, watching, when,
};

#[tokio::test]
async fn every_way_that_editors_save_is_followed_again_and_again() {
    let (rig, file, source) = following("A").await;
    let backup = file.path.with_extension("bak");
    let in_place = |document: &str| fs::write(&file.path, document).unwrap();
    let by_rename = |document: &str| file.save(document);
    let behind_a_backup = |document: &str| {
        fs::rename(&file.path, &backup).unwrap();
        in_place(document);
    };
    let ways: [&dyn Fn(&str); 3] = [&in_place, &by_rename, &behind_a_backup];
    for (save, names) in ways.iter().cycle().zip(["B", "C", "D", "A B", "B A", ""]) {
        let status = applied(&source, || save(&listing(names))).await;
        assert_eq!(
            (chain(&rig), status.generation),
            (names.into(), rig.channel.control().generation())
        );
    }
    assert_eq!(source.status().generation, 8, "one document makes one generation");
}

#[cfg(unix)]
#[tokio::test]
async fn a_config_maps_swaps_are_applied_and_an_emptied_cut_or_deleted_file_removes_nothing() {
    let (logs, rig, mount) = (Logs::capture(), Rig::new(), TempDir::new().unwrap());
    let at = |name: &str| mount.path().join(name);
    // The kubelet's steps: a new directory, a new link renamed over `..data`, then the cleanup.
    let swap = |version: usize, names: &str| {
        let directory = format!("..{version}");
        fs::create_dir(at(&directory)).unwrap();
        fs::write(at(&directory).join("policy.toml"), listing(names)).unwrap();
        symlink(&directory, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        if version > 0 {
            fs::remove_dir_all(at(&format!("..{}", version - 1))).unwrap();
        }
    };
    swap(0, "A");
    let path = at("policy.toml");
    symlink("..data/policy.toml", &path).unwrap();
    let source =
        watching(&path).attach(&rig.channel.control(), &steps(&rig.journal)).await.unwrap();

    for (version, names) in (1..).zip(["B", "C", "A B"]) {
        applied(&source, || swap(version, names)).await;
        assert_eq!(chain(&rig), names);
    }

    let (_, emptied) = rejected(&source, || fs::write(&path, "").unwrap()).await;
    assert!(emptied.to_string().contains("it is empty"));
    let half = "version = 1\ninterceptors = [\"A\"";
    let (_, cut) = rejected(&source, || fs::write(&path, half).unwrap()).await;
    assert!(cut.to_string().contains("invalid TOML"));
    let deleted = rejected(&source, || fs::remove_file(at("..3/policy.toml")).unwrap()).await;
    assert!(matches!(deleted, (None, Error::Missing { .. })));
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "A B B:Ok A:Ok");

    let status = applied(&source, || swap(4, "D")).await;
    assert!(status.is_current() && status.last_rejection.is_some());
    assert_eq!(logs.lines_with("rejected a document").len(), 3);
}

/// Returns after a source with the tests' settling time has read its file several times.
async fn let_readings_pass() {
    let (_rig, file, source) = following("A").await;
    for names in ["B", "C", "D", "A"] {
        applied(&source, || file.save(&listing(names))).await;
    }
    source.stop().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_valid_first_half_is_not_applied_while_its_writer_has_the_file_open() {
    let (rig, file, source) = following("A").await;
    for (old, new, was_missing) in [("A", "B", false), ("B", "C", true)] {
        if was_missing {
            rejected(&source, || fs::remove_file(&file.path).unwrap()).await;
        }
        let mut writer = File::create(&file.path).unwrap();
        writer.write_all(listing(new).as_bytes()).unwrap();
        let_readings_pass().await;
        assert_eq!(chain(&rig), old);

        writer.write_all(b"timeout = '5ms'").unwrap();
        applied(&source, || drop(writer)).await;
        let timeout = rig.channel.control().current().policy.timeout;
        assert_eq!((chain(&rig), timeout), (new.into(), Some(millis(5))));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_writer_that_changes_the_files_mode_is_still_waited_for() {
    let (rig, file, source) = following("A").await;
    let mut writer = File::create(&file.path).unwrap();
    writer.write_all(listing("B").as_bytes()).unwrap();
    let_readings_pass().await;
    writer.set_permissions(writer.metadata().unwrap().permissions()).unwrap();
    let_readings_pass().await;
    assert_eq!(chain(&rig), "A");
    applied(&source, || drop(writer)).await;
}

/// Linux reports a new time as a write, and no writer's close follows.
#[cfg(unix)]
#[tokio::test]
async fn an_edit_is_not_delayed_when_the_files_time_is_then_set() {
    use std::time::{Instant, SystemTime};

    let (rig, file, source) = following("A").await;
    for (names, time) in [("B", SystemTime::UNIX_EPOCH), ("C", SystemTime::now())] {
        let began = Instant::now();
        applied(&source, || {
            fs::write(&file.path, listing(names)).unwrap();
            File::open(&file.path).unwrap().set_modified(time).unwrap();
        })
        .await;
        assert_eq!(chain(&rig), names);
        // The source would wait 10 s for a writer, and this edit takes about 20 ms.
        assert!(began.elapsed() < retune_tests::secs(5));
    }
}

#[tokio::test]
async fn reading_the_same_bytes_again_publishes_nothing_and_logs_nothing() {
    let (logs, rig, file) = (Logs::capture(), Rig::new(), PolicyFile::new(&listing("A")));
    let polled = watching(&file.path).poll_interval(millis(1));
    let source = polled.attach(&rig.channel.control(), &steps(&rig.journal)).await.unwrap();
    file.save(&listing("A"));
    let_readings_pass().await;
    assert_eq!(source.status().generation, 2);

    // The standard check value of CRC-32.
    let (revision, _) = rejected(&source, || file.save("123456789")).await;
    assert_eq!(revision, Some(Revision::File(0xcbf4_3926)));
    file.save("123456789");
    let_readings_pass().await;
    assert_eq!(logs.lines_with("rejected a document").len(), 1);
}

#[tokio::test]
async fn polling_finds_a_directory_that_was_removed_and_made_again() {
    let (rig, file) = (Rig::new(), PolicyFile::new(&listing("A")));
    let polled = watching(&file.path).poll_interval(millis(20));
    let source = polled.attach(&rig.channel.control(), &steps(&rig.journal)).await.unwrap();

    rejected(&source, || fs::remove_dir_all(&file.directory).unwrap()).await;
    fs::create_dir(&file.directory).unwrap();
    applied(&source, || file.save(&listing("B"))).await;
    assert_eq!(chain(&rig), "B");
}

#[tokio::test]
async fn an_unreadable_file_is_an_outage_that_ends_when_it_can_be_read() {
    let (rig, file, source) = following("A").await;
    fs::remove_file(&file.path).unwrap();
    fs::create_dir(&file.path).unwrap();
    assert!(when(&source, |status| status.outage.is_some()).await.unreachable_for().is_some());

    fs::remove_dir(&file.path).unwrap();
    file.save(&listing("B"));
    assert_eq!(when(&source, |status| status.is_current()).await.unreachable_for(), None);
    assert_eq!(chain(&rig), "B");
}
