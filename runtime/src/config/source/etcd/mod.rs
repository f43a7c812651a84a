//! A document in an etcd key.

mod key;

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use etcd_client::WatchStream;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::key::{BACKOFF, Interruption, Key, Login, OPEN_TIMEOUT, Pauses};
use super::follower::Follower;
use super::publisher::{Format, Publisher};
use super::{Attached, Feed};
use crate::config::{Error, Group, Registry};
use crate::{AnyPolicy, Channel, ChannelBuilder, Control, Keepalive, Target};

/// etcd's `--grpc-keepalive-min-time` forbids pings less than 5 s apart by default.
const KEEPALIVE: Keepalive = Keepalive {
    interval: Duration::from_secs(10),
    timeout: Duration::from_secs(5),
    while_idle: false,
};

/// Follows one etcd key: it reads, then watches, and reads again after a disconnection or
/// compaction. It talks to etcd over a [`Channel`] of its own.
///
/// ```no_run
/// use retune::config::{EtcdSource, Registry};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let channel = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let source = EtcdSource::new("127.0.0.1:2379,127.0.0.1:22379", "/policy/orders")
///     .user("orders", &std::env::var("ETCD_PASSWORD")?)
///     .attach(&channel.control(), &Registry::with_stock())
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct EtcdSource {
    channel: ChannelBuilder,
    key: String,
    format: Format,
    remember_in: Option<PathBuf>,
    login: Option<Login>,
    attach_timeout: Duration,
}

impl EtcdSource {
    /// Describes the source. `members` takes any form of [`Target`].
    pub fn new(members: impl Into<Target>, key: &str) -> Self {
        Self {
            channel: Channel::builder(members)
                .keepalive(KEEPALIVE)
                .reconnect_backoff(BACKOFF.initial, BACKOFF.max),
            key: key.to_owned(),
            format: Format::Policy,
            remember_in: None,
            login: None,
            attach_timeout: Duration::from_secs(30),
        }
    }

    /// Reads a gRPC service config, for a client, in place of a policy document. Each is applied by
    /// [`Policy::import_service_config`](crate::Policy::import_service_config), so the registry is
    /// not used.
    pub fn service_config(self) -> Self {
        Self { format: Format::ServiceConfig, ..self }
    }

    /// Logs in as this user, who needs to read the key and nothing more. While etcd has
    /// authentication off, the source goes on without logging in.
    pub fn user(self, name: &str, password: &str) -> Self {
        Self { login: Some(Login { name: name.to_owned(), password: password.to_owned() }), ..self }
    }

    /// Connects over TLS or mutual TLS, with the application's crypto provider.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::tls::ClientTls) -> Self {
        self.channel(|channel| channel.tls(tls))
    }

    /// Sets any other option of the channel to etcd.
    pub fn channel(self, edit: impl FnOnce(ChannelBuilder) -> ChannelBuilder) -> Self {
        Self { channel: edit(self.channel), ..self }
    }

    /// How long [`attach`](Self::attach) keeps trying to reach etcd. The default is 30 s.
    pub fn attach_timeout(self, attach_timeout: Duration) -> Self {
        Self { attach_timeout, ..self }
    }

    /// Keeps the last good document in this file, which has mode 0600. A restart begins from that
    /// one if the current document is a rollout, is invalid or cannot be read.
    pub fn remember_in(self, path: impl Into<PathBuf>) -> Self {
        Self { remember_in: Some(path.into()), ..self }
    }

    /// Applies the key's document or fails, and then follows the key. It waits for an etcd that
    /// is unreachable, but a missing key, an invalid document or a refused login fails at once.
    pub async fn attach<P: AnyPolicy>(
        self,
        control: &Control<P>,
        registry: &Registry,
    ) -> Result<Attached, Error> {
        let publisher = Publisher::for_one(control, registry, self.format);
        self.start(publisher).await
    }

    /// [`attach`](Self::attach) for a group's document. One watch serves all the members.
    pub async fn attach_group(self, group: &Group) -> Result<Attached, Error> {
        let publisher = Publisher::for_group(group, self.format)?;
        self.start(publisher).await
    }

    async fn start(self, publisher: Publisher) -> Result<Attached, Error> {
        let Self { channel, key, login, attach_timeout, remember_in, .. } = self;
        let origin = format!("the etcd key {key:?}");
        let channel = channel.build().map_err(|cause| Error::unreachable(&origin, cause))?;
        let key = Key { channel, name: key, login, origin: origin.clone() };
        let (first, first_watch) = match key.open_within(attach_timeout).await {
            Ok((first, watch)) => (first, Some(watch)),
            Err(error) => (Err(error), None),
        };
        let follower = Follower::start(publisher, origin, first, remember_in).await?;
        Ok(Attached::spawn(EtcdFeed { key, first_watch }, follower))
    }
}

impl fmt::Debug for EtcdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdSource").field("key", &self.key).finish_non_exhaustive()
    }
}

struct EtcdFeed {
    key: Key,
    first_watch: Option<WatchStream>,
}

impl Feed for EtcdFeed {
    async fn follow(&mut self, follower: &Mutex<Follower>) {
        let mut pauses = Pauses::default();
        loop {
            let began = Instant::now();
            let Err(interruption) = self.session(follower).await;
            if let Interruption::Failed(status) = interruption {
                follower.lock().await.offer(Err(self.key.unreachable(&status))).await;
            }
            if began.elapsed() > OPEN_TIMEOUT + BACKOFF.max {
                pauses = Pauses::default();
            }
            pauses.wait().await;
        }
    }

    async fn close(self) {
        drop(self.first_watch);
        self.key.channel.stop(Duration::ZERO).await;
    }
}

impl EtcdFeed {
    async fn session(&mut self, follower: &Mutex<Follower>) -> Result<Infallible, Interruption> {
        let mut watch = match self.first_watch.take() {
            Some(watch) => watch,
            None => {
                let (reading, watch) = self.key.open().await?;
                follower.lock().await.offer(reading).await;
                watch
            }
        };
        loop {
            if let Some(reading) = self.key.next_response(&mut watch).await? {
                follower.lock().await.offer(reading).await;
            }
        }
    }
}
