//! Documents from a stream of the application's own.

use std::convert::Infallible;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::follower::Follower;
use super::publisher::{Format, Publisher};
use super::reading::{Contents, Reading};
use super::{Attached, Feed};
use crate::config::{Error, Group, MAX_DOCUMENT_BYTES, Registry, Revision};
use crate::error::BoxError;
use crate::{AnyPolicy, Control};

/// Follows any stream of documents, such as one from Consul, a database or a control plane. It has
/// the checks, status, logs and metrics of every other source, and stops when the stream ends.
///
/// ```
/// use retune::config::{Registry, StreamSource};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let channel = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let documents = futures_util::stream::iter(["version = 1\ninterceptors = ['audit']"]);
/// let source = StreamSource::new(documents)
///     .named("the control plane")
///     .attach(&channel.control(), &Registry::with_stock())
///     .await?;
/// assert_eq!(source.status().generation, 2);
/// # Ok(()) }
/// ```
#[must_use]
pub struct StreamSource {
    documents: BoxStream<'static, Result<Reading, BoxError>>,
    name: String,
    format: Format,
    remember_in: Option<PathBuf>,
    attach_timeout: Duration,
}

impl StreamSource {
    /// Describes the source. Each item is a whole document.
    pub fn new(documents: impl Stream<Item: AsRef<[u8]>> + Send + 'static) -> Self {
        Self::fallible(documents.map(Ok::<_, Infallible>))
    }

    /// The same, for a stream that can lose its store. An error is an [`Outage`], which lasts until
    /// the next document. Yield the current one again to end it.
    ///
    /// [`Outage`]: crate::config::Outage
    pub fn fallible<T, E>(documents: impl Stream<Item = Result<T, E>> + Send + 'static) -> Self
    where
        T: AsRef<[u8]>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let documents = documents.map(|item| item.map(|it| read(it.as_ref())).map_err(Into::into));
        let contained = AssertUnwindSafe(documents).catch_unwind();
        Self {
            documents: contained
                .map(|item| item.unwrap_or(Err("it panicked".into())))
                .fuse()
                .boxed(),
            name: "the stream".to_owned(),
            format: Format::Policy,
            remember_in: None,
            attach_timeout: Duration::from_secs(30),
        }
    }

    /// What errors, logs and the `retune` command call it. The default is `the stream`.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Reads gRPC service configs, for a client, in place of policy documents.
    pub fn service_config(self) -> Self {
        Self { format: Format::ServiceConfig, ..self }
    }

    /// How long [`attach`](Self::attach) waits for the first item. The default is 30 s.
    pub fn attach_timeout(self, attach_timeout: Duration) -> Self {
        Self { attach_timeout, ..self }
    }

    /// Keeps the last good document in this file, which has mode 0600. A restart begins from that
    /// one if the current document is a rollout, is invalid or cannot be read.
    pub fn remember_in(self, path: impl Into<PathBuf>) -> Self {
        Self { remember_in: Some(path.into()), ..self }
    }

    /// Applies the first document or fails, and then follows the stream.
    pub async fn attach<P: AnyPolicy>(
        self,
        control: &Control<P>,
        registry: &Registry,
    ) -> Result<Attached, Error> {
        let publisher = Publisher::for_one(control, registry, self.format);
        self.start(publisher).await
    }

    /// [`attach`](Self::attach) for a group's documents.
    pub async fn attach_group(self, group: &Group) -> Result<Attached, Error> {
        let publisher = Publisher::for_group(group, self.format)?;
        self.start(publisher).await
    }

    async fn start(mut self, publisher: Publisher) -> Result<Attached, Error> {
        let first = match timeout(self.attach_timeout, self.next()).await {
            Ok(Some(reading)) => reading,
            Ok(None) => Err(Error::unreachable(&self.name, "it ended with no document")),
            Err(_) => Err(Error::unreachable(&self.name, "no document came in time")),
        };
        let follower =
            Follower::start(publisher, self.name.clone(), first, self.remember_in.take()).await?;
        Ok(Attached::spawn(self, follower))
    }

    async fn next(&mut self) -> Option<Reading> {
        let item = self.documents.next().await?;
        Some(item.unwrap_or_else(|cause| Err(Error::unreachable(&self.name, cause))))
    }
}

impl Feed for StreamSource {
    async fn follow(&mut self, follower: &Mutex<Follower>) {
        while let Some(reading) = self.next().await {
            follower.lock().await.offer(reading).await;
            // A stream that is always ready must not keep the task from hearing of a stop.
            tokio::task::yield_now().await;
        }
        tracing::warn!(source = %self.name, "the policy source ended, and its last policy stays");
    }

    async fn close(self) {}
}

impl fmt::Debug for StreamSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamSource").field("name", &self.name).finish_non_exhaustive()
    }
}

fn read(bytes: &[u8]) -> Reading {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(Contents {
        revision: Revision::Stream(crc32fast::hash(bytes)),
        bytes: bytes.to_vec().into(),
    })
}
