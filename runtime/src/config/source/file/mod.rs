//! A document in a file.

mod events;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::events::{Events, Times};
use super::follower::Follower;
use super::publisher::{Format, Publisher};
use super::reading::{Contents, Reading};
use super::{Attached, Feed};
use crate::config::{Error, Group, Registry, Revision, disk};
use crate::{AnyPolicy, Control};

/// How long `attach` waits for a file that keeps changing, beyond the settling time.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);

/// Follows a file, also when an editor renames another over it or Kubernetes swaps the link
/// above it.
///
/// ```no_run
/// use retune::Server;
/// use retune::config::{FileSource, Registry};
/// # use retune_protos::orders::{Shop, orders_server::OrdersServer};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let unbound = Server::builder().add_service(OrdersServer::new(Shop)).build()?;
/// let registry = Registry::with_stock();
/// let source = FileSource::new("policy.toml").attach(&unbound.control(), &registry).await?;
/// let server = unbound.bind("127.0.0.1:50051").await?;
/// println!("{}", source.status());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileSource {
    path: PathBuf,
    format: Format,
    settle: Duration,
    poll: Duration,
}

impl FileSource {
    /// Describes the source. Nothing is read until it is attached.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::Policy,
            settle: Duration::from_millis(200),
            poll: Duration::from_secs(2),
        }
    }

    /// Reads a gRPC service config, for a client, in place of a policy document. Each is applied by
    /// [`Policy::import_service_config`](crate::Policy::import_service_config), so the registry is
    /// not used.
    pub fn service_config(self) -> Self {
        Self { format: Format::ServiceConfig, ..self }
    }

    /// How long the file must stay the same before it counts. The default is 200 ms.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// How often the file is read although no change was reported, as none is on a network file
    /// system. The default is 2 s.
    pub fn poll_interval(self, poll: Duration) -> Self {
        Self { poll, ..self }
    }

    /// Applies the file's document or fails, and then follows the file.
    pub async fn attach<P: AnyPolicy>(
        self,
        control: &Control<P>,
        registry: &Registry,
    ) -> Result<Attached, Error> {
        let publisher = Publisher::for_one(control, registry, self.format);
        self.start(publisher).await
    }

    /// [`attach`](Self::attach) for a group's document. One watcher serves all the members.
    pub async fn attach_group(self, group: &Group) -> Result<Attached, Error> {
        let publisher = Publisher::for_group(group, self.format)?;
        self.start(publisher).await
    }

    async fn start(self, publisher: Publisher) -> Result<Attached, Error> {
        let origin = disk::origin(&self.path);
        // The process may change its directory later.
        let path =
            std::path::absolute(&self.path).map_err(|cause| Error::unreachable(&origin, cause))?;
        let feed = FileFeed { events: Arc::new(Events::new()), source: Self { path, ..self } };
        let first = timeout(ATTACH_TIMEOUT.saturating_add(self.settle), feed.read_settled())
            .await
            .map_err(|_| Error::unreachable(&origin, "it is still being written"))??;
        let follower = Follower::start(publisher, origin, first).await?;
        Ok(Attached::spawn(feed, follower))
    }
}

struct FileFeed {
    source: FileSource,
    events: Arc<Events>,
}

impl Feed for FileFeed {
    async fn follow(&mut self, follower: &mut Follower) {
        loop {
            _ = timeout(self.source.poll, self.events.next()).await;
            follower.offer(self.read_settled().await).await;
        }
    }

    async fn close(self) {
        let ended = self.events.ended();
        drop(self);
        ended.await;
    }
}

impl FileFeed {
    /// Reads until two readings agree across the settling time, and no writer is at work.
    async fn read_settled(&self) -> Reading {
        let mut earlier = self.read().await;
        loop {
            sleep(self.source.settle).await;
            // Checked before and after the reading, since a writer may finish during the reading.
            let was_at_rest = !self.events.is_being_written(earlier.1);
            let later = self.read().await;
            if later == earlier && was_at_rest && !self.events.is_being_written(later.1) {
                return later.0;
            }
            earlier = later;
        }
    }

    async fn read(&self) -> (Reading, Times) {
        let (events, path) = (Arc::clone(&self.events), self.source.path.clone());
        let reading = spawn_blocking(move || {
            // Watching comes first, so that no change falls between the two.
            events.watch(&path);
            (read_contents(&path), path.metadata().as_ref().map(Times::of).unwrap_or_default())
        });
        let failed = |cause| Error::unreachable(&disk::origin(&self.source.path), cause);
        reading.await.unwrap_or_else(|cause| (Err(failed(cause)), Times::default()))
    }
}

fn read_contents(path: &Path) -> Reading {
    let bytes = disk::read(path)?;
    Ok(Contents { revision: Revision::File(crc32fast::hash(&bytes)), bytes: bytes.into() })
}
