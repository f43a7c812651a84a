//! Sources of documents, and the handle to one that is attached.

#[cfg(all(feature = "file", feature = "tls"))]
mod certificates;
mod command;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "file")]
mod file;
mod follower;
mod memory;
mod publisher;
mod reading;
mod stream;

use futures_util::stream::{StreamExt, pending, select_all};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;

#[cfg(all(feature = "file", feature = "tls"))]
pub use self::certificates::{CertificateSource, CertificateStatus, Certificates};
use self::command::{Command, until_released};
#[cfg(feature = "etcd")]
pub use self::etcd::EtcdSource;
#[cfg(feature = "file")]
pub use self::file::FileSource;
use self::follower::Follower;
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

/// Follows one source for as long as it lasts.
trait Feed: Send + 'static {
    fn follow(&mut self, to: &Mutex<Follower>) -> impl Future<Output = ()> + Send;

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

    fn spawn(mut feed: impl Feed, follower: Follower) -> Self {
        let (command, commands) = oneshot::channel();
        let status = follower.status.subscribe();
        let task = tokio::spawn(async move {
            let (members, status) = (follower.publisher.members.clone(), follower.status.clone());
            let (origin, follower) = (follower.origin.clone(), Mutex::new(follower));
            tokio::select! {
                biased;
                () = until_released(commands, || warn_of_drop(&members, &origin)) => {}
                () = until_stopped(&members) => {}
                () = review_each_generation(&members, &follower) => {}
                () = feed.follow(&follower) => {}
            }
            feed.close().await;
            status.send_modify(|status| status.stopped = true);
        });
        Self { status, command, task }
    }
}

fn warn_of_drop(members: &[Member], origin: &str) {
    if !members.iter().all(|member| member.control.is_stopped()) {
        tracing::warn!(source = %origin, "the source's handle was dropped, so edits are ignored");
    }
}

async fn until_stopped(members: &[Member]) {
    select_all(members.iter().map(Member::generations)).count().await;
}

/// A generation that is not the source's own is a verdict or an override.
async fn review_each_generation(members: &[Member], follower: &Mutex<Follower>) {
    let mut generations = select_all(members.iter().map(Member::generations)).chain(pending());
    loop {
        follower.lock().await.review().await;
        generations.next().await;
    }
}
