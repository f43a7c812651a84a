//! One call's stream on a connection, and the words for how it failed.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use h2::Reason;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use tokio::sync::SemaphorePermit;
use tokio::task::JoinHandle;
use tonic::Status;

use super::awaited::Expected;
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
    response: Expected,
}

/// Why no stream was opened. Nothing was sent.
pub(crate) enum Unopened {
    /// The connection has just retired, and another may take the call.
    Retired,
    /// The request itself is at fault.
    Invalid(Status),
}

impl Slot {
    #[inline]
    pub(super) fn new(connection: &Arc<Connection>, permit: SemaphorePermit<'_>) -> Self {
        permit.forget();
        connection.shared.calls.begin();
        Self { connection: Arc::clone(connection), response: Expected::None }
    }

    /// Sends a request's head.
    #[inline]
    pub(in crate::transport) fn open(
        &mut self,
        path: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<Pump, Unopened> {
        let Shared { remote, announced, .. } = &*self.connection.shared;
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
                self.response = Expected::Held(response);
                Ok(Pump::new(stream))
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

    /// Waits for the headers of the response to what [`Self::open`] sent.
    #[inline]
    pub(in crate::transport) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Inbound>, h2::Error>> {
        let mut response = ready!(self.connection.shared.awaited.poll(&mut self.response, cx))?;
        self.fit_metadata(response.headers_mut());
        Poll::Ready(Ok(response))
    }

    #[inline]
    pub(crate) fn fit_metadata(&self, metadata: &mut HeaderMap) {
        Limit::Own(self.connection.shared.opener.http2.max_header_list_size as usize)
            .fit(metadata, 0);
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
        let Shared { awaited, jam, calls, streams, .. } = &*self.connection.shared;
        // An unanswered request may still be queued in h2.
        if awaited.let_go(mem::take(&mut self.response)) {
            jam.call_abandoned();
        }
        calls.end();
        streams.add_permits(1);
    }
}
