//! A document in a file.

mod events;
pub(super) mod settle;

use std::path::PathBuf;
use std::time::Duration;
use std::{io, slice};

use tokio::sync::Mutex;

use self::settle::{Readings, Timing, WatchedFiles};
use super::follower::Follower;
use super::publisher::{Format, Publisher};
use super::reading::{Contents, Reading};
use super::{Attached, Feed};
use crate::config::{Error, Group, Registry, Revision, disk};
use crate::{AnyPolicy, Control};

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
    remember_in: Option<PathBuf>,
    timing: Timing,
}

impl FileSource {
    /// Describes the source. Nothing is read until it is attached.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::Policy,
            remember_in: None,
            timing: Timing::default(),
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
        Self { timing: Timing { settle, ..self.timing }, ..self }
    }

    /// How often the file is read although no change was reported, as none is on a network file
    /// system. The default is 2 s.
    pub fn poll_interval(self, poll: Duration) -> Self {
        Self { timing: Timing { poll, ..self.timing }, ..self }
    }

    /// Keeps the last good document in this file, which has mode 0600. A restart begins from that
    /// one if the current document is a rollout, is invalid or cannot be read.
    pub fn remember_in(self, path: impl Into<PathBuf>) -> Self {
        Self { remember_in: Some(path.into()), ..self }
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
        let resolved = |path: &PathBuf| path.canonicalize().ok();
        if self
            .remember_in
            .as_ref()
            .and_then(resolved)
            .is_some_and(|it| Some(it) == resolved(&self.path))
        {
            let cause = io::Error::other("`remember_in` needs another file than the source's own");
            return Err(Error::unwritable(&disk::origin(&self.path), cause));
        }
        let (file, first) = WatchedFiles::open(slice::from_ref(&self.path), self.timing).await?;
        let follower =
            Follower::start(publisher, disk::origin(&self.path), contents(first), self.remember_in)
                .await?;
        Ok(Attached::spawn(file, follower))
    }
}

impl Feed for WatchedFiles {
    async fn follow(&mut self, follower: &Mutex<Follower>) {
        loop {
            let reading = contents(self.next().await);
            follower.lock().await.offer(reading).await;
        }
    }

    async fn close(self) {
        WatchedFiles::close(self).await;
    }
}

fn contents(mut readings: Readings) -> Reading {
    let bytes = readings.pop().expect("one file is watched")?;
    Ok(Contents { revision: Revision::File(crc32fast::hash(&bytes)), bytes: bytes.into() })
}
