//! One call's stream on a connection, and the words for how it failed.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};

use h2::Reason;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use tokio::sync::SemaphorePermit;
use tokio::task::JoinHandle;
use tonic::Status;

use super::{Connection, Retired, Shared};
use crate::transport::inbox::Inbound;
use crate::transport::metadata::Limit;
use crate::transport::pump::Pump;
use crate::wire::status;

/// The names of a request's four pseudo-headers, `POST`, `https`, and 32 bytes for each field.
const PSEUDO_HEADERS_SIZE: usize = 29 + 4 + 5 + 4 * 32;

/// The right to one stream. Hold it until that stream ends.
pub(crate) struct Slot {
    connection: Arc<Connection>,
    /// Its request may still be queued in h2. Relaxed: only its own call uses it.
    is_unanswered: AtomicBool,
}

/// Why no stream was opened. Nothing was sent.
pub(crate) enum Unopened {
    /// The connection has just retired, and another may take the call.
    Retired,
    /// The request itself is at fault.
    Invalid(Status),
}

/// The future of a response's headers.
pub(crate) struct Responding {
    response: h2::client::ResponseFuture,
    header_limit: u32,
}

/// The rest of a response, for [`Slot::receive`].
pub(crate) type Received = h2::RecvStream;

impl Slot {
    #[inline]
    pub(super) fn new(connection: &Arc<Connection>, permit: SemaphorePermit<'_>) -> Self {
        permit.forget();
        connection.shared.calls.begin();
        Self { connection: Arc::clone(connection), is_unanswered: AtomicBool::new(false) }
    }

    /// Sends a request's head.
    #[inline]
    pub(in crate::transport) fn open(
        &self,
        path: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<(Responding, Pump), Unopened> {
        let Shared { opener, remote, announced, .. } = &*self.connection.shared;
        let pseudo = PSEUDO_HEADERS_SIZE + remote.authority.as_str().len() + path.as_str().len();
        let fits = Limit::Peer(announced.header_limit()).check(&headers, pseudo);
        fits.map_err(|excess| Unopened::Invalid(excess.of_request()))?;

        let mut uri = http::uri::Parts::default();
        (uri.scheme, uri.authority) = (Some(remote.scheme.clone()), Some(remote.authority.clone()));
        uri.path_and_query = Some(path);
        let mut head = Request::new(());
        (*head.method_mut(), *head.version_mut()) = (Method::POST, Version::HTTP_2);
        *head.uri_mut() = Uri::from_parts(uri).expect("a scheme, authority and path make a URI");
        *head.headers_mut() = headers;

        match self.connection.sender.clone().send_request(head, false) {
            Ok((response, stream)) => {
                self.is_unanswered.store(true, Ordering::Relaxed);
                let header_limit = opener.http2.max_header_list_size;
                Ok((Responding { response, header_limit }, Pump::new(stream)))
            }
            Err(error) => Err(self.unopened(&error)),
        }
    }

    #[cold]
    fn unopened(&self, error: &h2::Error) -> Unopened {
        let ready =
            self.connection.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Err(ended)) = ready else {
            let message = format!("HTTP/2 forbids this metadata: {error}");
            return Unopened::Invalid(Status::internal(message));
        };
        let is_lost = ended.is_io() || ended.is_library();
        self.connection.shared.retire(if is_lost { Retired::Lost } else { Retired::GoAway });
        Unopened::Retired
    }

    #[inline]
    pub(in crate::transport) fn receive(&self, stream: Received) -> Inbound {
        self.is_unanswered.store(false, Ordering::Relaxed);
        Inbound::new(stream, &self.connection.shared.intake)
    }

    #[inline]
    pub(crate) fn fit_trailers(&self, trailers: &mut HeaderMap) {
        Limit::Own(self.connection.shared.opener.http2.max_header_list_size as usize)
            .fit(trailers, 0);
    }

    pub(crate) fn status_of(&self, error: &h2::Error) -> Status {
        let Shared { remote, announced, closed_because, .. } = &*self.connection.shared;
        let name = &remote.name;
        let message = match (error.reason(), announced.go_away()) {
            (_, go_away) if error.is_io() => {
                let after = go_away.map(|it| format!(" after its {it}")).unwrap_or_default();
                let cause = closed_because.get().cloned().unwrap_or_else(|| error.to_string());
                format!("lost the connection to {name}{after}: {cause}")
            }
            (_, Some(go_away)) if error.is_remote() && error.is_go_away() => {
                format!("{name} sent {go_away}")
            }
            (Some(Reason::NO_ERROR), _) if error.is_remote() => {
                format!("{name} reset the stream with NO_ERROR, before it had sent a status")
            }
            (Some(reason), _) if error.is_remote() => {
                format!("{name} reset the stream with {reason:?}: {reason}")
            }
            _ => format!("the stream to {name} failed: {error}"),
        };
        Status::new(status::code_of_h2(error), message)
    }

    /// Runs `task` beside the connection's own, wherever the caller is.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.connection.shared.opener.tasks.spawn_on(task, &self.connection.shared.runtime)
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        let Shared { jam, calls, streams, .. } = &*self.connection.shared;
        if *self.is_unanswered.get_mut() {
            jam.call_abandoned();
        }
        calls.end();
        streams.add_permits(1);
    }
}

impl Future for Responding {
    type Output = Result<Response<Received>, h2::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut answer = ready!(Pin::new(&mut self.response).poll(cx));
        if let Ok(response) = &mut answer {
            Limit::Own(self.header_limit as usize).fit(response.headers_mut(), 0);
        }
        Poll::Ready(answer)
    }
}
