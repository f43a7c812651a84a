//! One call's stream on a connection, and the status that it gets if that stream fails.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use tonic::Status;

use super::awaited::PendingResponse;
use super::{Connection, Shared};
use crate::rt::JoinHandle;
use crate::transport::http2::{self, Cause, Reason};
use crate::transport::inbox::Inbound;
use crate::transport::metadata::HeaderLimit;
use crate::transport::pump::Pump;

/// The names of a request's four pseudo-headers, `POST`, `https`, and 32 bytes for each field.
const PSEUDO_HEADERS_SIZE: usize = 29 + 4 + 5 + 4 * 32;

/// The right to one stream. Hold it until that stream ends.
pub(crate) struct StreamPermit {
    connection: Arc<Connection>,
    response: PendingResponse,
}

/// Why no stream was opened. Nothing was sent.
pub(crate) enum Unopened {
    /// The connection has just retired, and another may take the call.
    Retired,
    /// The request itself is at fault.
    Invalid(Status),
}

impl StreamPermit {
    /// Takes over a stream that the connection's limit has just counted.
    #[inline]
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        connection.shared.calls.begin();
        Self { connection: Arc::clone(connection), response: PendingResponse::None }
    }

    /// Sends a request's head.
    #[inline]
    pub(in crate::transport) fn open(
        &mut self,
        path: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<Pump, Unopened> {
        let Shared { remote, peer_info, liveness_check, .. } = &*self.connection.shared;
        let pseudo = PSEUDO_HEADERS_SIZE + remote.authority.as_str().len() + path.as_str().len();
        let fits = HeaderLimit::Peer(peer_info.header_limit()).check(&headers, pseudo);
        fits.map_err(|excess| Unopened::Invalid(excess.of_request()))?;

        let mut uri = http::uri::Parts::default();
        (uri.scheme, uri.authority) = (Some(remote.scheme.clone()), Some(remote.authority.clone()));
        uri.path_and_query = Some(path);
        let mut head = Request::new(());
        (*head.method_mut(), *head.version_mut()) = (Method::POST, Version::HTTP_2);
        *head.uri_mut() = Uri::from_parts(uri).expect("a scheme, authority and path make a URI");
        *head.headers_mut() = headers;

        liveness_check.note_request(peer_info);
        match self.connection.sender.send(head) {
            Ok((response, stream)) => {
                self.response = PendingResponse::Held(response);
                Ok(Pump::new(stream))
            }
            Err(error) => Err(self.unopened(&error)),
        }
    }

    #[cold]
    fn unopened(&self, error: &http2::Error) -> Unopened {
        if self.connection.sender.opens_streams() {
            let message = format!("HTTP/2 forbids this metadata: {error}");
            return Unopened::Invalid(Status::internal(message));
        }
        self.connection.shared.retire();
        Unopened::Retired
    }

    /// Waits for the headers of the response to what [`Self::open`] sent.
    #[inline]
    pub(in crate::transport) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Inbound>, http2::Error>> {
        let mut response = ready!(self.connection.shared.awaited.poll(&mut self.response, cx))?;
        self.fit_metadata(response.headers_mut());
        Poll::Ready(Ok(response))
    }

    #[inline]
    pub(crate) fn fit_metadata(&self, metadata: &mut HeaderMap) {
        HeaderLimit::Own(self.connection.shared.connector.http2.max_header_list_size as usize)
            .fit(metadata, 0);
    }

    pub(crate) fn status_of(&self, error: &http2::Error) -> Status {
        let Shared { remote, peer_info, closed_because, .. } = &*self.connection.shared;
        let name = &remote.name;
        let message = match (error.cause(), peer_info.go_away()) {
            (Cause::Io, go_away) => {
                let after = go_away.map(|it| format!(" after its {it}")).unwrap_or_default();
                let cause = closed_because.get().cloned().unwrap_or_else(|| error.to_string());
                format!("lost the connection to {name}{after}: {cause}")
            }
            (Cause::PeerGoAway, Some(go_away)) => {
                format!("{name} sent {go_away}")
            }
            (Cause::PeerReset(Reason::NO_ERROR), _) => {
                format!("{name} reset the stream with NO_ERROR, before it had sent a status")
            }
            (Cause::PeerReset(reason), _) => {
                format!("{name} reset the stream with {reason:?}: {reason}")
            }
            _ => format!("the stream to {name} failed: {error}"),
        };
        Status::new(error.code(), message)
    }

    /// Runs `task` beside the connection's own, wherever the caller is.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.connection.shared.connector.tasks.spawn_on(task, &self.connection.shared.runtime)
    }
}

impl Drop for StreamPermit {
    #[inline]
    fn drop(&mut self) {
        let Shared { awaited, write_stall, calls, streams, .. } = &*self.connection.shared;
        // An unanswered request may still be queued in h2.
        if awaited.release(mem::take(&mut self.response)) {
            write_stall.call_abandoned();
        }
        calls.end();
        streams.release();
    }
}
