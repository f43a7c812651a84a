//! What a server's call hands on to the calls that are made for it.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{self, Poll};

use http_body::Frame;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use crate::rt::Instant;

tokio::task_local! {
    static CURRENT: Context;
}

/// The deadline and metadata that [`Propagate`](crate::stock::Propagate) holds for the call that is
/// being served, with that call's generation.
///
/// It reaches the handler, its response stream and whatever those await. A spawned task has it only
/// through [`scope`](Self::scope). The default holds nothing.
///
/// ```
/// # async fn refresh_cache() {}
/// # #[tokio::main] async fn main() {
/// let context = retune::Context::current();
/// let tenant = context.metadata().get("x-tenant");
/// tokio::spawn(context.without_deadline().scope(refresh_cache()));
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Context {
    pub(crate) generation: Option<u64>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) metadata: Option<Arc<MetadataMap>>,
}

impl Context {
    /// The context that this code runs in. It is empty if there is none, so a handler works
    /// whether or not the live policy has `propagate`.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The server's generation that the call captured.
    pub fn generation(&self) -> Option<u64> {
        self.generation
    }

    /// When the whole call's time runs out. A timeout that lasts only until the response's
    /// headers is left out, since a stream may be meant to outlive it.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The request's values for the names that `propagate` lists.
    pub fn metadata(&self) -> &MetadataMap {
        static NONE: LazyLock<MetadataMap> = LazyLock::new(MetadataMap::new);
        self.metadata.as_deref().unwrap_or(&NONE)
    }

    /// The same context for work that should outlive the call.
    #[must_use]
    pub fn without_deadline(&self) -> Self {
        Self { deadline: None, ..self.clone() }
    }

    /// Runs `work` with this as its current context, in whichever task polls it.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    pub(crate) fn scope_stream(self, body: Body) -> Body {
        Body::new(Scoped { context: self, body })
    }
}

// Values are left out, since they may be credentials.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("generation", &self.generation)
            .field("deadline", &self.deadline)
            .field("metadata", &self.metadata().as_ref().keys().collect::<Vec<_>>())
            .finish()
    }
}

struct Scoped {
    context: Context,
    body: Body,
}

impl http_body::Body for Scoped {
    type Data = bytes::Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        CURRENT.sync_scope(self.context.clone(), || Pin::new(&mut self.body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
