//! The client's transport: a pool of connections to the addresses of a target.
//!
//! A call picks a connection and sends its request from its own future. One [`channel_task`] task
//! follows the target, has endpoints dialled and answers the calls that must wait. Other tasks
//! only dial, run a connection's socket, or carry on a request stream past its response's headers.

mod cancellation;
mod channel_task;
mod connected;
mod connection;
mod dial;
mod download;
mod health;
mod picked_stream;
mod pool;
mod queue;
mod resend;
mod resolve;
mod routes;
mod send;
mod settings;
mod subchannels;
mod subscriptions;
pub(crate) mod target;
mod wait;

use std::pin::Pin;
use std::sync::{Arc, Weak};

use http::{Extensions, Request};
use tonic::body::Body;

pub use self::download::Download;
use self::pool::{CloseOnDrop, Pool};
pub use self::send::Sending;
pub(crate) use self::settings::{Settings, USER_AGENT};
pub use self::target::Target;
use crate::attempt::{Attempt, Carrier, History, WaitReason};
use crate::engine::{EndpointName, Endpoints, ReplayBudget};
use crate::error::Error;
use crate::rt::RuntimeHandle;
use crate::wire::Buffered;

/// A request extension that overrides [`wait_for_ready`](crate::ChannelBuilder::wait_for_ready)
/// for one call.
///
/// ```
/// let mut request = tonic::Request::new(());
/// request.extensions_mut().insert(retune::WaitForReady(true));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitForReady(pub bool);

/// A handle to a pool. When the last one goes, the connections close as their calls end.
#[derive(Clone)]
pub struct Transport(Arc<CloseOnDrop>);

impl Transport {
    /// Does no I/O, and needs no runtime until the first call.
    pub(crate) fn new(
        target: Target,
        mut settings: Settings,
        replay: Arc<ReplayBudget>,
        runtime: Arc<RuntimeHandle>,
    ) -> Result<Self, Error> {
        settings.validate()?;
        settings.connector = settings.connector.or_else(|| target.connector());
        let source = target.into_source(settings.uses_tls())?;
        Ok(Self(Arc::new(CloseOnDrop(Arc::new(Pool::new(source, settings, replay, runtime))))))
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.0.0
    }

    /// Waits for a connection, as a call would.
    pub(crate) async fn connect(&self) -> Result<(), tonic::Status> {
        let pool = self.pool();
        let options = pool.state().stable.clone();
        wait::for_stream(Arc::clone(pool), options, 0, pool.settings.wait_for_ready).await.map(drop)
    }

    /// The handle that updates and reports use. It keeps no connection open.
    pub(crate) fn endpoints(&self) -> Weak<dyn Endpoints> {
        Arc::<Pool>::downgrade(self.pool())
    }

    /// Closes every connection, which fails the calls on them, and waits for the tasks to end.
    pub(crate) async fn cut(&self) {
        self.pool().cut().await;
    }
}

impl Carrier<Buffered<Body>> for Transport {
    type Body = Download;
    type Future = Sending;

    #[inline(always)]
    fn carry(&mut self, request: Request<Buffered<Body>>, attempt: Attempt) -> Sending {
        Sending::new(self.clone(), request, attempt)
    }

    fn history(attempt: &Sending) -> History {
        attempt.history()
    }

    #[inline]
    fn why_waiting(attempt: &Sending) -> Option<WaitReason> {
        attempt.why_waiting()
    }

    fn endpoint(attempt: &Sending) -> Option<Arc<EndpointName>> {
        attempt.endpoint.clone()
    }

    fn reclaim(attempt: Pin<&mut Sending>) -> Option<(Self, Request<Buffered<Body>>)> {
        Some(attempt.get_mut().reclaim())
    }

    fn clone_extensions(extensions: &Extensions) -> Extensions {
        let mut kept = Extensions::new();
        if let Some(wait) = extensions.get::<WaitForReady>() {
            kept.insert(*wait);
        }
        kept
    }
}
