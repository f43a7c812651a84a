//! Sources of documents, and the handle to one that is attached.

#[cfg(all(feature = "file", feature = "tls"))]
mod certificates;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "file")]
mod file;
mod follower;
mod publisher;
mod reading;
mod stream;

use futures_util::stream::{StreamExt, select_all};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

#[cfg(all(feature = "file", feature = "tls"))]
pub use self::certificates::{CertificateSource, CertificateStatus, Certificates};
#[cfg(feature = "etcd")]
pub use self::etcd::EtcdSource;
#[cfg(feature = "file")]
pub use self::file::FileSource;
use self::follower::{Follower, is_overridden};
pub use self::stream::StreamSource;
use super::Status;
use super::member::Member;

/// A source that is attached to a [`Control`](crate::Control), or to a [`Group`](super::Group).
///
/// It stops when this is dropped, or when the control's channel, server or layer stops, or all of
/// the group's. The last policy stays in force either way.
/// A drop before then logs a warning, since it is often a slip:
/// say [`stop`](Self::stop) or [`detach`](Self::detach) to mean it.
#[derive(Debug)]
#[must_use = "dropping it stops the source; keep it, or call `detach`"]
pub struct Attached {
    status: watch::Receiver<Status>,
    command: oneshot::Sender<Command>,
    task: JoinHandle<()>,
}

/// What the handle sends to the source's task. Dropping the handle sends nothing.
#[derive(Debug)]
enum Command {
    Stop,
    Detach,
}

/// Follows one source for as long as it lasts.
trait Feed: Send + 'static {
    fn follow(&mut self, to: &mut Follower) -> impl Future<Output = ()> + Send;

    /// Returns once the feed has no task or thread left.
    fn close(self) -> impl Future<Output = ()> + Send;
}

impl Attached {
    /// The source's state now.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// The state as it changes, for a health page or for code that waits. It does not keep the
    /// source running. Clone out of a `borrow`, which holds the source up while it lasts.
    pub fn subscribe(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// Lets the source run until the control's channel, server or layer stops.
    pub fn detach(self) {
        _ = self.command.send(Command::Detach);
    }

    /// Stops the source. When this returns it has no task or connection left, and will publish
    /// nothing more.
    pub async fn stop(self) {
        _ = self.command.send(Command::Stop);
        _ = self.task.await;
    }

    fn spawn(mut feed: impl Feed, mut follower: Follower) -> Self {
        let (command, commands) = oneshot::channel();
        let status = follower.status.subscribe();
        let task = tokio::spawn(async move {
            let (members, status) = (follower.members(), follower.status.clone());
            let origin = follower.origin.clone();
            tokio::select! {
                biased;
                () = until_released(commands, &members, &origin) => {}
                () = watch_for_overrides(&members, &status, &origin) => {}
                () = feed.follow(&mut follower) => {}
            }
            feed.close().await;
            status.send_modify(|status| status.stopped = true);
        });
        Self { status, command, task }
    }
}

async fn until_released(command: oneshot::Receiver<Command>, members: &[Member], origin: &str) {
    match command.await {
        Ok(Command::Detach) => std::future::pending().await,
        Err(_) if !members.iter().all(|member| member.control.is_stopped()) => {
            tracing::warn!(source = %origin, "the source's handle was dropped, so edits are ignored");
        }
        Ok(Command::Stop) | Err(_) => {}
    }
}

/// Notes when something overrides the source, until every member stops. This shares the feed's
/// task, so it never runs between a publication and that publication's entry in the status.
async fn watch_for_overrides(members: &[Member], status: &watch::Sender<Status>, origin: &str) {
    let mut generations = select_all(members.iter().map(Member::generations));
    let mut generation = None;
    loop {
        let mut is_news = false;
        status.send_if_modified(|status| {
            let (was, is) = (status.overridden, is_overridden(members, status));
            (status.overridden, is_news) = (is, is && !was);
            was != is
        });
        if is_news {
            tracing::warn!(source = %origin, generation, "overridden until the next document");
        }
        generation = generations.next().await;
        if generation.is_none() {
            return;
        }
    }
}
