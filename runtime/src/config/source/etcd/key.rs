//! Reads one key and watches it, and tells etcd's temporary errors from its lasting ones.

use std::time::Duration;

use etcd_client::{Client, ConnectOptions, EventType, KeyValue, WatchOptions, WatchStream};
use retune_core::budget::Backoff;
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::Channel;
use crate::config::source::reading::{Contents, Reading};
use crate::config::{Error, Revision};

/// The time allowed to connect, log in, read and start a watch.
pub(super) const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// The backoff has jitter, so that a fleet does not come back all at once.
pub(super) const BACKOFF: Backoff =
    Backoff { initial: Duration::from_millis(100), max: Duration::from_secs(5), jitter_ratio: 0.3 };

// These errors share their codes with lasting ones, so they are told by their text, as etcd's own
// client does.
const AUTH_IS_OFF: &str = "etcdserver: authentication is not enabled";
const AUTH_IS_OLD: &str = "etcdserver: revision of auth store is old";
const NO_USER: &str = "etcdserver: user name is empty";
const LEARNER: &str = "etcdserver: rpc not supported for learner";

/// How many learners in a row a request may reach before the source backs off.
const LEARNER_TRIES: u32 = 8;

/// This type has no `Debug`, since it holds a password.
pub(super) struct Login {
    pub(super) name: String,
    pub(super) password: String,
}

/// Why the key has to be read again.
pub(super) enum Interruption {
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

pub(super) struct Key {
    pub(super) channel: Channel,
    pub(super) name: String,
    pub(super) login: Option<Login>,
    pub(super) origin: String,
}

impl Key {
    pub(super) async fn open_within(
        &self,
        limit: Duration,
    ) -> Result<(Reading, WatchStream), Error> {
        let (mut pauses, mut failure) = (Pauses::default(), no_answer());
        let opened = timeout(limit, async {
            loop {
                match self.open().await {
                    Ok(opened) => return Ok(opened),
                    Err(Interruption::Failed(status)) if self.is_refusal(&status) => {
                        return Err(status);
                    }
                    Err(Interruption::Failed(status)) => failure = status,
                    Err(Interruption::Compacted) => {}
                }
                pauses.wait().await;
            }
        });
        opened.await.unwrap_or(Err(failure)).map_err(|status| self.unreachable(&status))
    }

    /// Reads the key, and watches it from the next revision, so that no change falls between.
    /// Each call logs in afresh, since a token does not survive etcd's restart.
    pub(super) async fn open(&self) -> Result<(Reading, WatchStream), Interruption> {
        let opening = async {
            let (client, name) = (&past_learners(|| self.log_in()).await?, self.name.as_str());
            let read = || async move { Ok(client.clone().get(name, None).await?) };
            let found = past_learners(read).await?;
            let next = found.header().map_or(0, |header| header.revision() + 1);
            let watch = || async move {
                let options = WatchOptions::new().with_start_revision(next);
                let mut watch = client.clone().watch(name, Some(options)).await?;
                // The first response says whether the watch was created.
                Ok((self.next_response(&mut watch).await?, watch))
            };
            let (newer, watch) = past_learners(watch).await?;
            Ok((newer.unwrap_or_else(|| self.reading(found.kvs().first())), watch))
        };
        timeout(OPEN_TIMEOUT, opening).await.map_err(|_| Interruption::Failed(no_answer()))?
    }

    async fn log_in(&self) -> Result<Client, Interruption> {
        let connect = |options| {
            let service =
                self.channel.clone().map_response(|reply| reply.map(Body::new)).map_err(Into::into);
            let service = etcd_client::Channel::Custom(BoxCloneSyncService::new(service));
            Client::from_channel(service, Some(options))
        };
        // A member that is cut off from its leader would otherwise just fall silent.
        let anonymous = ConnectOptions::new().with_require_leader(true);
        if let Some(Login { name, password }) = &self.login {
            match connect(anonymous.clone().with_user(name, password)).await.map_err(Into::into) {
                Err(Interruption::Failed(status)) if status.message() == AUTH_IS_OFF => {}
                answer => return answer,
            }
        }
        Ok(connect(anonymous).await?)
    }

    /// Whether trying again is futile. etcd answers a wrong password, or none, with INVALID_ARGUMENT.
    fn is_refusal(&self, status: &Status) -> bool {
        use Code::{FailedPrecondition, InvalidArgument, PermissionDenied};
        match status.message() {
            LEARNER | AUTH_IS_OLD => false,
            // Authentication was turned on just after it was found to be off.
            NO_USER if self.login.is_some() => false,
            _ => matches!(status.code(), InvalidArgument | PermissionDenied | FailedPrecondition),
        }
    }

    /// The last change in the watch's next response, if it has any.
    pub(super) async fn next_response(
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
        Ok(Contents {
            revision: Revision::Etcd(entry.mod_revision()),
            bytes: entry.value().to_vec().into(),
        })
    }

    pub(super) fn unreachable(&self, status: &Status) -> Error {
        Error::unreachable(&self.origin, status.clone())
    }
}

/// Sends a request again at once if a learner got it, for the balancer to pick anew. Repeating the
/// login, read and watch together would succeed only if all three missed every learner.
async fn past_learners<T, F>(request: impl Fn() -> F) -> Result<T, Interruption>
where
    F: Future<Output = Result<T, Interruption>>,
{
    for _ in 1..LEARNER_TRIES {
        match request().await {
            Err(Interruption::Failed(status)) if status.message() == LEARNER => {}
            answer => return answer,
        }
    }
    request().await
}

fn no_answer() -> Status {
    Status::unavailable("etcd did not answer in time")
}

/// Counts the pauses so far.
#[derive(Default)]
pub(super) struct Pauses(u32);

impl Pauses {
    pub(super) async fn wait(&mut self) {
        sleep(BACKOFF.delay(self.0, fastrand::f64())).await;
        self.0 = self.0.saturating_add(1);
    }
}
