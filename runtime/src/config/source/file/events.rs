//! The operating system's reports about a file. They only say when to read it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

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
    heard: Arc<Heard>,
    ended: CancellationToken,
}

struct Watches {
    watcher: RecommendedWatcher,
    directories: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Heard {
    change: Notify,
    target: Mutex<Target>,
}

/// The file that the path leads to.
#[derive(Default)]
struct Target {
    path: Option<PathBuf>,
    /// The last write that no close has followed.
    open_write: Option<Instant>,
}

impl Events {
    pub(super) fn new() -> Self {
        let (heard, ended) = (Arc::<Heard>::default(), CancellationToken::new());
        let (listener, alive) = (Arc::clone(&heard), ended.clone().drop_guard());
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
        Self { watches: watches.ok(), heard, ended }
    }

    /// Watches the directories that now hold `path` and its target. A watch on the file itself
    /// would stay with the old file after a rename. This blocks.
    pub(super) fn watch(&self, path: &Path) {
        let Some(watches) = &self.watches else { return };
        let holder = path.parent().and_then(|parent| parent.canonicalize().ok());
        // A file that is missing now may be created and half written before the next call.
        let expected = || Some(holder.as_ref()?.join(path.file_name()?));
        let target = path.canonicalize().ok().or_else(expected);
        let wanted: BTreeSet<_> = holder
            .into_iter()
            .chain(target.as_deref().and_then(Path::parent).map(Into::into))
            .collect();
        {
            let mut known = lock(&self.heard.target);
            if known.path != target {
                *known = Target { path: target, open_write: None };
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

    /// Returns once the file may have changed since this last returned.
    pub(super) async fn next(&self) {
        self.heard.change.notified().await;
    }

    pub(super) fn is_being_written(&self) -> bool {
        // Only inotify reports a close.
        RecommendedWatcher::kind() == WatcherKind::Inotify
            && lock(&self.heard.target).open_write.is_some_and(|at| at.elapsed() < WRITER_PAUSE)
    }

    /// Completes when the watcher's thread has finished, after this was dropped.
    pub(super) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }
}

impl Heard {
    /// Any name in the directory may be a link on the way to the file, so its coming or going
    /// matters. Writes to other files, such as a log, do not.
    fn matters(&self, event: &Event) -> bool {
        let mut target = lock(&self.target);
        let is_ours = target.path.as_ref().is_some_and(|path| event.paths.contains(path));
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) | EventKind::Access(_) if !is_ours => {
                return false;
            }
            EventKind::Modify(ModifyKind::Data(_)) => target.open_write = Some(Instant::now()),
            EventKind::Modify(ModifyKind::Metadata(_)) => {}
            _ if is_ours => target.open_write = None,
            _ => {}
        }
        true
    }
}
