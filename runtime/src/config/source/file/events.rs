//! The operating system's reports about some files. They only say when to read them.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use notify::event::ModifyKind;
use notify::{
    Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    WatcherKind,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::rt::lock;

/// How long a writer that keeps the file open may pause. There is a limit because some changes,
/// such as `truncate(2)`, are never followed by a close.
const WRITER_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Events {
    /// `None` if the system has no watcher to spare, which leaves polling.
    watches: Option<Mutex<Watches>>,
    reports: Arc<Reports>,
    ended: CancellationToken,
}

struct Watches {
    watcher: RecommendedWatcher,
    directories: BTreeSet<PathBuf>,
}

/// What the watcher's thread has reported.
#[derive(Default)]
struct Reports {
    change: Notify,
    /// One for each path.
    targets: Mutex<Vec<Target>>,
}

/// The file that a path leads to.
#[derive(Default)]
struct Target {
    path: Option<PathBuf>,
    /// The last write that no close has followed.
    open_write: Option<Write>,
}

#[derive(Clone, Copy)]
struct Write {
    at: Instant,
    /// The file's mode or owner has changed since, which moves its change time.
    precedes_other_change: bool,
}

/// A file's times at one reading.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Times {
    modified: Option<SystemTime>,
    /// A write sets the modification time and the change time alike. If they differ, the last
    /// change to the file was not a write.
    differ: bool,
}

impl Times {
    pub(super) fn of(file: &Metadata) -> Self {
        #[cfg(unix)]
        let differ = {
            use std::os::unix::fs::MetadataExt;
            (file.mtime(), file.mtime_nsec()) != (file.ctime(), file.ctime_nsec())
        };
        #[cfg(not(unix))]
        let differ = false;
        Self { modified: file.modified().ok(), differ }
    }
}

impl Events {
    pub(super) fn new() -> Self {
        let (reports, ended) = (Arc::<Reports>::default(), CancellationToken::new());
        let (listener, alive) = (Arc::clone(&reports), ended.clone().drop_guard());
        let handler = move |event: notify::Result<Event>| {
            let _owned_by_the_thread = &alive;
            if event.map_or(true, |event| listener.matters(&event)) {
                listener.change.notify_one();
            }
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watches = RecommendedWatcher::new(handler, Config::default().with_event_kinds(kinds))
            .inspect_err(|error| tracing::warn!(%error, "cannot watch files, so will only poll"))
            .map(|watcher| Mutex::new(Watches { watcher, directories: BTreeSet::new() }));
        Self { watches: watches.ok(), reports, ended }
    }

    /// Watches the directories that now hold `paths` and their targets. A watch on a file itself
    /// would stay with the old file after a rename. This blocks.
    pub(super) fn watch(&self, paths: &[PathBuf]) {
        let Some(watches) = &self.watches else { return };
        let mut wanted = BTreeSet::new();
        for (index, path) in paths.iter().enumerate() {
            let holder = path.parent().and_then(|parent| parent.canonicalize().ok());
            // A file that is missing now may be created and half written before the next call.
            let expected = || Some(holder.as_ref()?.join(path.file_name()?));
            let target = path.canonicalize().ok().or_else(expected);
            wanted.extend(holder);
            wanted.extend(target.as_deref().and_then(Path::parent).map(Into::into));
            let mut known = lock(&self.reports.targets);
            known.resize_with(paths.len(), Target::default);
            if known[index].path != target {
                known[index] = Target { path: target, open_write: None };
            }
        }

        // Polling covers a watch that fails, and the next reading tries it again.
        let Watches { watcher, directories } = &mut *lock(watches);
        for former in directories.difference(&wanted) {
            _ = watcher.unwatch(former);
        }
        for directory in &wanted {
            _ = watcher.watch(directory, RecursiveMode::NonRecursive);
        }
        *directories = wanted;
    }

    /// Returns once a file may have changed since this last returned.
    pub(super) async fn next(&self) {
        self.reports.change.notified().await;
    }

    /// Whether a writer may have more to write to one of the files, which now have these `times`.
    pub(super) fn is_being_written(&self, times: &[Times]) -> bool {
        let targets = lock(&self.reports.targets);
        // Only inotify reports a close.
        RecommendedWatcher::kind() == WatcherKind::Inotify
            && targets.iter().zip(times).any(|(target, times)| target.is_being_written(*times))
    }

    /// Completes when the watcher's thread has finished, after this was dropped.
    pub(super) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }
}

impl Reports {
    fn matters(&self, event: &Event) -> bool {
        let mut targets = lock(&self.targets);
        // Each target must see the event, so this does not stop at the first.
        targets.iter_mut().fold(false, |matters, target| target.note(event) | matters)
    }
}

impl Target {
    fn is_being_written(&self, times: Times) -> bool {
        let Some(write) = self.open_write else { return false };
        // inotify reports a new modification time as a write, and no writer's close need follow.
        let only_set_the_time = times.differ && !write.precedes_other_change;
        write.at.elapsed() < WRITER_PAUSE && !only_set_the_time
    }

    /// Returns whether `event` matters. Any name in the directory may be a link on the way to the
    /// file, so its coming or going does. Writes to other files, such as a log, do not.
    fn note(&mut self, event: &Event) -> bool {
        let is_ours = self.path.as_ref().is_some_and(|path| event.paths.contains(path));
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(_) if !is_ours => {
                return false;
            }
            EventKind::Modify(ModifyKind::Data(_)) => {
                self.open_write = Some(Write { at: Instant::now(), precedes_other_change: false });
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => {
                if let Some(write) = &mut self.open_write {
                    write.precedes_other_change |= is_ours;
                }
            }
            _ if is_ours => self.open_write = None,
            _ => {}
        }
        true
    }
}
