//! One attempt, from picking a connection to the response's headers. A request that no server
//! took is moved to another connection here, unseen by retry.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use h2::Reason;
use http::header::USER_AGENT;
use http::uri::PathAndQuery;
use http::{Extensions, HeaderMap, Request, Response};
use tonic::Status;
use tonic::body::Body;

use super::connection::{Responding, Unopened};
use super::download::Download;
use super::lease::Lease;
use super::pool::Pool;
use super::{Transport, WaitForReady};
use crate::attempt::carrier::Attempt;
use crate::attempt::history::History;
use crate::engine::replay::Charge;
use crate::transport::pump::{Pump, Pumped};
use crate::wire::buffered::{Buffered, Frames, Rest};
use crate::wire::headers::SavedHeaders;
use crate::wire::{reply, timeout};

/// The future of an attempt's response headers.
pub struct Sending {
    transport: Transport,
    attempt: Attempt,
    path: PathAndQuery,
    extensions: Extensions,
    /// The caller's own map, until a connection consumes it. A resend rebuilds it from `saved`.
    headers: Option<HeaderMap>,
    saved: SavedHeaders,
    body: Buffered<Body>,
    state: State,
}

enum State {
    Unsent,
    Waiting(BoxFuture<'static, Result<Lease, Status>>),
    Sent(Sent),
}

struct Sent {
    response: Responding,
    /// `None` once the request is complete.
    pump: Option<Pump>,
    /// What has been sent, while all of it is held and a resend is still allowed.
    log: Option<Log>,
    lease: Lease,
}

struct Log {
    frames: Frames,
    charge: Option<Charge>,
}

impl Sending {
    #[inline]
    pub(super) fn new(
        transport: Transport,
        request: Request<Buffered<Body>>,
        attempt: Attempt,
    ) -> Self {
        let (parts, body) = request.into_parts();
        let path = parts.uri.into_parts().path_and_query;
        Self {
            transport,
            attempt,
            path: path.unwrap_or_else(|| PathAndQuery::from_static("/")),
            extensions: parts.extensions,
            saved: SavedHeaders::new(&parts.headers),
            headers: Some(parts.headers),
            body,
            state: State::Unsent,
        }
    }

    pub(super) fn history(&self) -> History {
        self.attempt.history
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.transport.0.0
    }

    /// Takes a stream if one is free now, and otherwise starts to wait for one.
    fn pick(&mut self, cx: &mut Context<'_>) -> Result<State, Status> {
        let (pool, avoid) = (self.pool(), self.attempt.history.backend);
        if let Some(Ok(lease)) = pool.pick(avoid) {
            return self.send(lease, cx);
        }
        let asked = self.extensions.get::<WaitForReady>();
        let wait_for_ready = asked.map_or(pool.settings.wait_for_ready, |asked| asked.0);
        Ok(State::Waiting(Box::pin(Arc::clone(pool).lease(avoid, wait_for_ready))))
    }

    fn send(&mut self, lease: Lease, cx: &mut Context<'_>) -> Result<State, Status> {
        let mut headers = self.headers.take().unwrap_or_else(|| self.saved.restore());
        headers.entry(USER_AGENT).or_insert_with(|| self.pool().settings.user_agent.clone());
        timeout::stamp(&mut headers, self.attempt.deadline)?;

        // Encode first, so that the headers and a unary request leave in one write.
        self.body.read_ahead(cx);
        let (response, pump) = match lease.slot().open(self.path.clone(), headers) {
            Ok(opened) => opened,
            // Nothing was sent, so this costs the call neither an attempt nor its resend.
            Err(Unopened::Retired) => return Ok(State::Unsent),
            Err(Unopened::Invalid(status)) => return Err(status),
        };
        self.attempt.history.backend = Some(lease.backend().id);
        let log = (!self.attempt.history.resent).then(|| Log {
            frames: Frames::default(),
            charge: (!self.attempt.prepaid).then(|| self.pool().replay.open()),
        });
        Ok(State::Sent(Sent { response, pump: Some(pump), log, lease }))
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<Download>, Status>> {
        loop {
            let sent = match &mut self.state {
                State::Sent(sent) => sent,
                State::Unsent => {
                    self.state = self.pick(cx)?;
                    continue;
                }
                State::Waiting(lease) => {
                    let lease = ready!(lease.as_mut().poll(cx))?;
                    self.state = self.send(lease, cx)?;
                    continue;
                }
            };
            sent.poll_upload(&mut self.body, &mut self.attempt, cx)?;
            let answer = ready!(Pin::new(&mut sent.response).poll(cx));
            let State::Sent(Sent { pump, log, lease, .. }) =
                mem::replace(&mut self.state, State::Unsent)
            else {
                unreachable!("the response was polled in this state");
            };
            let head = match (answer, log) {
                (Err(error), Some(log)) if was_not_taken(&error) => {
                    self.body.rewind(log.frames);
                    self.attempt.history.resent = true;
                    continue;
                }
                (Err(error), _) => Err(lease.slot().status_of(&error)),
                (Ok(mut response), _) => reply::check_head(&mut response).map(|()| response),
            };
            let response = head.inspect_err(|status| lease.report(|| status.code()))?;
            let upload =
                pump.map(|pump| (pump, mem::replace(&mut self.body, Buffered::new(Body::empty()))));
            return Poll::Ready(Ok(Download::start(response, lease, upload)));
        }
    }
}

impl Sent {
    /// Sends what it can of the request. It fails only if the caller's own stream does.
    fn poll_upload(
        &mut self,
        body: &mut Buffered<Body>,
        attempt: &mut Attempt,
        cx: &mut Context<'_>,
    ) -> Result<(), Status> {
        let Some(pump) = &mut self.pump else { return Ok(()) };
        let Poll::Ready(pumped) = pump.poll(cx, body, |frame| {
            self.log.take_if(|log| {
                log.frames.push(frame.clone());
                log.charge.as_mut().is_some_and(|charge| !charge.hold_sent(frame.len()))
            });
        }) else {
            return Ok(());
        };
        let is_whole = !matches!(pumped, Pumped::Closed);
        if is_whole {
            // A resend must not poll a finished stream again.
            body.rest = Rest::Ended(Ok(None));
        }
        end_upload(pump, pumped)?;
        self.pump = None;
        if let Some(written) = attempt.written.take_if(|_| is_whole) {
            _ = written.send(());
        }
        Ok(())
    }
}

/// Closes the request's side of the stream. A failed upload is reset, so that it cannot look whole.
pub(super) fn end_upload(pump: &mut Pump, pumped: Pumped) -> Result<(), Status> {
    match pumped {
        // The response says why a stream closed, and may be a good one.
        Pumped::Everything | Pumped::Closed => {}
        Pumped::Trailers(trailers) => pump.send_trailers(trailers),
        Pumped::Failed(status) => {
            pump.reset(Reason::CANCEL);
            return Err(status);
        }
    }
    Ok(())
}

/// Whether the server said that it never started on the request. h2 gives a stream the peer's
/// GOAWAY as its error only if the stream is above that frame's last id.
fn was_not_taken(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM))
}

impl Future for Sending {
    type Output = Result<Response<Download>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let output = ready!(self.poll_response(cx));
        // Lets go of the stream and its backend now, not when the future is dropped.
        self.state = State::Unsent;
        Poll::Ready(output)
    }
}
