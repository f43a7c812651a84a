//! A document in an etcd key.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, EventType, KeyValue, WatchOptions, WatchStream};
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::follower::{Contents, Follower, Reading};
use super::{Attached, Feed};
use crate::config::{Error, Registry, Revision};
use crate::{AnyPolicy, Channel, ChannelBuilder, Control, Keepalive, Target};

/// The time allowed to connect, log in, read and start a watch.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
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
/// let source = EtcdSource::new("etcd-1:2379,etcd-2:2379,etcd-3:2379", "/policy/orders")
///     .user("orders", &std::env::var("ETCD_PASSWORD")?)
///     .attach(&channel.control(), &Registry::with_stock())
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct EtcdSource {
    channel: ChannelBuilder,
    key: String,
    /// May hold a password.
    options: ConnectOptions,
    attach_timeout: Duration,
}

impl EtcdSource {
    /// Describes the source. `members` takes any form of [`Target`].
    pub fn new(members: impl Into<Target>, key: &str) -> Self {
        Self {
            channel: Channel::builder(members)
                .keepalive(KEEPALIVE)
                .reconnect_backoff(FIRST_PAUSE, LONGEST_PAUSE),
            key: key.to_owned(),
            // A member that is cut off from its leader would otherwise just fall silent.
            options: ConnectOptions::new().with_require_leader(true),
            attach_timeout: Duration::from_secs(30),
        }
    }

    /// Logs in as this user, who needs to read the key and nothing more.
    pub fn user(self, name: &str, password: &str) -> Self {
        Self { options: self.options.with_user(name, password), ..self }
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

    /// Applies the key's document or fails, and then follows the key. It waits for an etcd that
    /// is unreachable, but a missing key, an invalid document or a refused login fails at once.
    pub async fn attach<P: AnyPolicy>(
        self,
        control: &Control<P>,
        registry: &Registry,
    ) -> Result<Attached, Error> {
        let Self { channel, key, options, attach_timeout } = self;
        let origin = format!("the etcd key {key:?}");
        let channel = channel.build().map_err(|cause| Error::unreachable(&origin, cause))?;
        let key = Key { channel, name: key, options, origin: origin.clone() };
        let (first, watch) = key.open_within(attach_timeout).await?;
        let follower = Follower::start(control, registry, origin, first?).await?;
        Ok(Attached::spawn(EtcdFeed { key, first_watch: Some(watch) }, follower))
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
    async fn follow<P: AnyPolicy>(&mut self, follower: &mut Follower<P>) {
        let mut pauses = Pauses::new();
        loop {
            let began = Instant::now();
            let Err(interruption) = self.session(follower).await;
            if let Interruption::Failed(status) = interruption {
                follower.offer(Err(self.key.unreachable(&status))).await;
            }
            if began.elapsed() > OPEN_TIMEOUT + LONGEST_PAUSE {
                pauses = Pauses::new();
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
    async fn session<P: AnyPolicy>(
        &mut self,
        follower: &mut Follower<P>,
    ) -> Result<Infallible, Interruption> {
        let mut watch = match self.first_watch.take() {
            Some(watch) => watch,
            None => {
                let (reading, watch) = self.key.open().await?;
                follower.offer(reading).await;
                watch
            }
        };
        loop {
            if let Some(reading) = self.key.next_response(&mut watch).await? {
                follower.offer(reading).await;
            }
        }
    }
}

/// Why the key has to be read again.
enum Interruption {
    Compacted,
    Failed(Status),
}

impl From<etcd_client::Error> for Interruption {
    fn from(error: etcd_client::Error) -> Self {
        Self::Failed(match error {
            etcd_client::Error::GRpcStatus(status) => status,
            other => Status::unknown(other.to_string()),
        })
    }
}

struct Key {
    channel: Channel,
    name: String,
    options: ConnectOptions,
    origin: String,
}

impl Key {
    async fn open_within(&self, limit: Duration) -> Result<(Reading, WatchStream), Error> {
        let (mut pauses, mut failure) = (Pauses::new(), no_answer());
        let opened = timeout(limit, async {
            loop {
                match self.open().await {
                    Ok(opened) => return Ok(opened),
                    Err(Interruption::Failed(status)) if is_refusal(&status) => return Err(status),
                    Err(Interruption::Failed(status)) => failure = status,
                    Err(Interruption::Compacted) => {}
                }
                pauses.wait().await;
            }
        });
        opened.await.unwrap_or(Err(failure)).map_err(|status| self.unreachable(&status))
    }

    /// Reads the key, and watches it from the next revision, so that no change falls between.
    /// Each time logs in afresh, since a token does not survive etcd's restart.
    async fn open(&self) -> Result<(Reading, WatchStream), Interruption> {
        let opening = async {
            let service =
                self.channel.clone().map_response(|reply| reply.map(Body::new)).map_err(Into::into);
            let service = etcd_client::Channel::Custom(BoxCloneSyncService::new(service));
            let mut client = Client::from_channel(service, Some(self.options.clone())).await?;
            let found = client.get(self.name.as_str(), None).await?;
            let next = found.header().map_or(0, |header| header.revision() + 1);
            let options = WatchOptions::new().with_start_revision(next);
            let mut watch = client.watch(self.name.as_str(), Some(options)).await?;
            // The first response says whether the watch was created.
            let newer = self.next_response(&mut watch).await?;
            Ok((newer.unwrap_or_else(|| self.reading(found.kvs().first())), watch))
        };
        timeout(OPEN_TIMEOUT, opening).await.map_err(|_| Interruption::Failed(no_answer()))?
    }

    /// The last change in the watch's next response, if it has any.
    async fn next_response(
        &self,
        watch: &mut WatchStream,
    ) -> Result<Option<Reading>, Interruption> {
        match watch.message().await? {
            None => Err(Interruption::Failed(Status::unavailable("etcd ended the watch"))),
            Some(response) if response.compact_revision() != 0 => Err(Interruption::Compacted),
            Some(response) if response.canceled() => Err(Interruption::Failed(Status::aborted(
                format!("etcd cancelled the watch: {}", response.cancel_reason()),
            ))),
            Some(response) => Ok(response.events().last().map(|event| {
                self.reading(event.kv().filter(|_| event.event_type() == EventType::Put))
            })),
        }
    }

    fn reading(&self, entry: Option<&KeyValue>) -> Reading {
        let entry = entry.ok_or_else(|| Error::Missing { origin: self.origin.clone() })?;
        Ok(Contents { revision: Revision::Etcd(entry.mod_revision()), bytes: entry.value().into() })
    }

    fn unreachable(&self, status: &Status) -> Error {
        Error::unreachable(&self.origin, status.clone())
    }
}

/// etcd answers a wrong password, or none, with INVALID_ARGUMENT.
fn is_refusal(status: &Status) -> bool {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied};
    matches!(status.code(), InvalidArgument | PermissionDenied | FailedPrecondition)
}

fn no_answer() -> Status {
    Status::unavailable("etcd did not answer in time")
}

/// Doubling pauses, with jitter so that a fleet does not come back all at once.
struct Pauses(Duration);

impl Pauses {
    fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    async fn wait(&mut self) {
        sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
    }
}
