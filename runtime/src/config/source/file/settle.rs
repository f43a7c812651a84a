//! Reads some files together, once they have stopped changing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::events::{Events, Times};
use crate::config::{Error, disk};

/// How long the first reading waits for files that keep changing, beyond the settling time.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);

/// Each file's bytes, in the order of the paths.
pub(in crate::config::source) type Readings = Vec<Result<Vec<u8>, Error>>;

#[derive(Clone, Copy, Debug)]
pub(in crate::config::source) struct Timing {
    /// How long the files must stay the same before they count.
    pub(in crate::config::source) settle: Duration,
    /// How often they are read although no change was reported.
    pub(in crate::config::source) poll: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { settle: Duration::from_millis(200), poll: Duration::from_secs(2) }
    }
}

pub(in crate::config::source) struct WatchedFiles {
    paths: Arc<[PathBuf]>,
    timing: Timing,
    events: Arc<Events>,
}

impl WatchedFiles {
    /// Starts to watch one path or more, and returns their first readings.
    pub(in crate::config::source) async fn open(
        paths: &[PathBuf],
        timing: Timing,
    ) -> Result<(Self, Readings), Error> {
        // The process may change its directory later.
        let absolute = |path: &PathBuf| {
            std::path::absolute(path).map_err(|it| Error::unreachable(&disk::origin(path), it))
        };
        let absolute = paths.iter().map(absolute).collect::<Result<_, _>>()?;
        let files = Self { paths: absolute, timing, events: Arc::new(Events::new()) };
        let first = timeout(FIRST_TIMEOUT.saturating_add(timing.settle), files.read_settled());
        let first = first.await.map_err(|_| {
            let origins = Vec::from_iter(paths.iter().map(|path| disk::origin(path)));
            Error::unreachable(&origins.join(" or "), "it is still being written")
        })?;
        Ok((files, first))
    }

    /// The readings after the next reported change, or poll. They may be the same as the last.
    pub(in crate::config::source) async fn next(&self) -> Readings {
        _ = timeout(self.timing.poll, self.events.next()).await;
        self.read_settled().await
    }

    /// Returns once the watcher's thread has ended.
    pub(in crate::config::source) async fn close(self) {
        let ended = self.events.ended();
        drop(self);
        ended.await;
    }

    /// Reads until two readings agree across the settling time, and no writer is at work.
    async fn read_settled(&self) -> Readings {
        let mut earlier = self.read().await;
        loop {
            sleep(self.timing.settle).await;
            // Checked before and after the reading, since a writer may finish during the reading.
            let was_at_rest = !self.events.is_being_written(&earlier.1);
            let later = self.read().await;
            if later == earlier && was_at_rest && !self.events.is_being_written(&later.1) {
                return later.0;
            }
            earlier = later;
        }
    }

    async fn read(&self) -> (Readings, Vec<Times>) {
        let (events, paths) = (Arc::clone(&self.events), Arc::clone(&self.paths));
        let reading = spawn_blocking(move || {
            // Watching comes first, so that no change falls between the two.
            events.watch(&paths);
            let times =
                |path: &PathBuf| path.metadata().as_ref().map(Times::of).unwrap_or_default();
            paths.iter().map(|path| (disk::read(path), times(path))).unzip()
        });
        reading.await.unwrap_or_else(|cause| {
            let failed = |path| Err(Error::unreachable(&disk::origin(path), cause.to_string()));
            (self.paths.iter().map(PathBuf::as_path).map(failed).collect(), Vec::new())
        })
    }
}
