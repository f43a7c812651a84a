//! One attempt, from picking a connection to the response's headers. A request that no server
//! took is moved to another connection here, unseen by retry.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use http::header::{Entry, USER_AGENT};
use http::uri::PathAndQuery;
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Response};
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::cancellation::Cancellation;
use super::connection::Unopened;
use super::download::Download;
use super::picked_stream::PickedStream;
use super::pool::Pool;
use super::resend::{Log, MAX_REFUSALS, Refusals};
use super::wait::{self, PoolWait};
use super::{Transport, WaitForReady};
use crate::attempt::{Attempt, History, WaitReason};
use crate::balance::pick::{PickInfo, Picked};
use crate::engine::{EndpointName, ReplayBudget};
use crate::policy::RequestHead;
use crate::transport::http2::{self, Cause};
use crate::transport::inbox::Inbound;
use crate::transport::pump::{Pump, Pumped};
use crate::wire::headers::{SavedHeaders, clean_request};
use crate::wire::{Buffered, CancelHandle, Rest, reply, status, timeout};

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
    /// The cancellation handle of a body that has ended, in case the request has to wait.
    handle: CancelHandle,
    refusals: Option<Box<Refusals>>,
    /// Where the request was last sent, if the attempt reports that.
    pub(super) endpoint: Option<Arc<EndpointName>>,
    state: State,
}

#[expect(clippy::large_enum_variant, reason = "every call is `Sent`, and a box would allocate")]
enum State {
    Unsent,
    Waiting(Box<Waiting>),
    Sent(Sent),
}

struct Waiting {
    stream: BoxFuture<'static, Result<PickedStream, Status>>,
    cancellation: Cancellation,
    reason: WaitReason,
}

struct Sent {
    /// `None` once the request is complete.
    pump: Option<Pump>,
    /// `None` once the request has outgrown a cap.
    log: Option<Log>,
    stream: PickedStream,
}

impl Sending {
    #[inline(always)]
    pub(super) fn new(
        transport: Transport,
        request: Request<Buffered<Body>>,
        attempt: Attempt,
    ) -> Self {
        let (mut parts, body) = request.into_parts();
        clean_request(&mut parts.headers);
        let path = parts.uri.into_parts().path_and_query;
        Self {
            transport,
            attempt,
            path: path.unwrap_or_else(|| PathAndQuery::from_static("/")),
            extensions: parts.extensions,
            saved: SavedHeaders::new(&parts.headers),
            headers: Some(parts.headers),
            body,
            handle: CancelHandle::default(),
            refusals: None,
            endpoint: None,
            state: State::Unsent,
        }
    }

    pub(super) fn history(&self) -> History {
        self.attempt.history
    }

    #[inline]
    pub(super) fn why_waiting(&self) -> Option<WaitReason> {
        let State::Waiting(waiting) = &self.state else { return None };
        Some(Arc::clone(&waiting.reason))
    }

    #[cold]
    pub(super) fn reclaim(&mut self) -> (Transport, Request<Buffered<Body>>) {
        let mut request = Request::new(mem::take(&mut self.body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.path.clone().into());
        *request.headers_mut() = self.saved.restore();
        *request.extensions_mut() = mem::take(&mut self.extensions);
        (self.transport.clone(), request)
    }

    fn pool(&self) -> &Arc<Pool> {
        self.transport.pool()
    }

    /// Takes a stream if one is free now, and otherwise starts to wait for one.
    fn pick(&mut self) -> Result<(), Status> {
        let Attempt { pick_options, history, .. } = &self.attempt;
        let picked = match pick_options.picker {
            None => self.free_stream(&self.pool().settings.pick_info(pick_options, history.tried)),
            Some(_) => self.with_picker(Self::free_stream),
        };
        match picked? {
            Some(stream) => self.send(stream),
            None => {
                self.wait();
                Ok(())
            }
        }
    }

    #[inline]
    fn free_stream(&self, pick_info: &PickInfo<'_>) -> Picked<PickedStream> {
        let pool = self.pool();
        let Some(refusals) = &self.refusals else { return pool.pick_in_turn(pick_info) };
        // A refused request has had its turn already.
        match pool.pick(pick_info, |pooled| !refusals.connections.contains(&pooled.id)) {
            // A picker may want the endpoint that refused, and no other.
            Ok(None) => pool.pick(pick_info, |_| true),
            Err(declined) if declined.code() == Code::Unavailable => pool.pick(pick_info, |_| true),
            elsewhere => elsewhere,
        }
    }

    /// Runs `pick` with the call's picker, which is shown the request.
    #[inline(never)]
    fn with_picker(
        &mut self,
        pick: impl FnOnce(&Self, &PickInfo<'_>) -> Picked<PickedStream>,
    ) -> Picked<PickedStream> {
        let headers = self.headers.take().unwrap_or_else(|| self.saved.restore());
        let metadata = MetadataMap::from_headers(headers);
        let Attempt { pick_options, history, .. } = &self.attempt;
        let request = RequestHead { path: self.path.path(), metadata: &metadata };
        let picker = pick_options.picker.as_deref().map(|picker| (picker, request));
        let pick_info = self.pool().settings.pick_info(pick_options, history.tried);
        let picked = pick(self, &PickInfo { picker, ..pick_info });
        self.headers = Some(metadata.into_headers());
        picked
    }

    #[cold]
    fn wait(&mut self) {
        let (pool, Attempt { pick_options, history, .. }) = (self.pool(), &self.attempt);
        let asked = self.extensions.get::<WaitForReady>().map(|asked| asked.0);
        let waits = asked.or(pick_options.wait_for_ready).unwrap_or(pool.settings.wait_for_ready);
        let options = pick_options.without_picker();
        let reason = Arc::new(PoolWait { pool: Arc::clone(pool), options: options.clone() });
        let stream = Box::pin(wait::for_stream(Arc::clone(pool), options, history.tried, waits));
        let cancellation = Cancellation::new();
        self.state = State::Waiting(Box::new(Waiting { stream, cancellation, reason }));
    }

    fn poll_waiting(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        let State::Waiting(waiting) = &mut self.state else { unreachable!("it is waiting") };
        let stream = waiting.stream.as_mut().poll(cx);
        if stream.is_ready() {
            waiting.cancellation.lift_back_pressure();
        }
        waiting.cancellation.check(
            &mut self.body,
            &mut self.handle,
            &self.transport.pool().runtime,
            cx,
        )?;
        self.handle.drop_unless_from_stub(&self.extensions).check(cx)?;
        let stream = ready!(stream).map_err(|status| match &self.refusals {
            Some(refusals) => {
                let message = format!("{}, and then {}", refusals.last.message(), status.message());
                Status::new(status.code(), message)
            }
            None => status,
        })?;
        if self.attempt.pick_options.picker.is_none() {
            return Poll::Ready(self.send(stream));
        }
        self.state = State::Unsent;
        let picked =
            self.with_picker(|this, pick_info| this.pool().pick_again(pick_info, stream))?;
        Poll::Ready(picked.map_or(Ok(()), |stream| self.send(stream)))
    }

    fn send(&mut self, mut stream: PickedStream) -> Result<(), Status> {
        let repeats =
            self.refusals.as_ref().filter(|it| it.connections.contains(&stream.pooled().id));
        if let Some(refusals) = repeats.filter(|_| self.attempt.history.resent) {
            stream.report(|| refusals.last.code());
            return Err(refusals.last.clone());
        }
        let mut headers = self.headers.take().unwrap_or_else(|| self.saved.restore());
        add_user_agent(&mut headers, &self.transport.pool().settings.user_agent);
        timeout::stamp(&mut headers, self.attempt.deadline)?;

        // Encode first, so that the headers and a unary request leave in one write.
        if !self.body.has_ended() {
            self.handle = self.body.read_request(|frames| !frames.has_several());
        }
        if let Rest::Ended(Err(status)) = &self.body.rest {
            return Err(status.clone());
        }
        let pump = match stream.permit_mut().open(self.path.clone(), headers) {
            Ok(opened) => opened,
            // Nothing was sent, so this may happen any number of times.
            Err(Unopened::Retired) => {
                self.state = State::Unsent;
                return Ok(());
            }
            Err(Unopened::Invalid(status)) => return Err(status),
        };
        stream.sent(&self.attempt);
        self.endpoint = self.attempt.reports_endpoint.then(|| Arc::clone(&stream.pooled().name));
        let history = &mut self.attempt.history;
        history.tried |= stream.pooled().stats.bit;
        if self.refusals.is_some() {
            history.resends += 1;
            history.resent |= repeats.is_some();
        }
        self.state = State::Sent(Sent { pump: Some(pump), log: Some(Log::default()), stream });
        Ok(())
    }

    /// Gets ready to send again a request that `stream`'s server has refused, or says why not.
    #[cold]
    fn rewind(
        &mut self,
        error: &http2::Error,
        log: Option<Log>,
        stream: &PickedStream,
    ) -> Result<(), Status> {
        stream.pooled().stats.set_refusing(true);
        let last = stream.permit().status_of(error);
        let give_up = |why| Status::new(last.code(), format!("{}, and {why}", last.message()));
        let Some(log) = log else {
            self.pool().replay.note_lost_retry();
            return Err(give_up("a replay cap kept the request from being resent".to_owned()));
        };
        self.body.rewind(log.frames);
        let (count, mut connections) = self
            .refusals
            .take()
            .map_or((1, Vec::new()), |earlier| (earlier.count + 1, earlier.connections));
        if count == MAX_REFUSALS {
            return Err(give_up(format!("the request has been refused {count} times")));
        }
        if error.cause() != Cause::PeerGoAway {
            connections.push(stream.pooled().id);
        }
        self.refusals = Some(Box::new(Refusals { count, connections, last }));
        Ok(())
    }

    #[inline(always)]
    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<Download>, Status>> {
        loop {
            let sent = match &mut self.state {
                State::Sent(sent) => sent,
                State::Unsent => {
                    self.pick()?;
                    continue;
                }
                State::Waiting(_) => {
                    ready!(self.poll_waiting(cx))?;
                    continue;
                }
            };
            let budget = &self.transport.pool().replay;
            sent.poll_upload(&mut self.body, &mut self.handle, &mut self.attempt, budget, cx)?;
            let answer = ready!(sent.stream.permit_mut().poll_response(cx));
            let State::Sent(Sent { pump, mut log, mut stream }) =
                mem::replace(&mut self.state, State::Unsent)
            else {
                unreachable!("the response was polled in this state");
            };
            let head = match answer {
                Ok(mut response) => {
                    reply::check_opening(&mut response, Inbound::is_end_stream).map(|()| response)
                }
                Err(error) if error.is_refusal() => {
                    match self.rewind(&error, log.take(), &stream) {
                        Ok(()) => {
                            self.handle.drop_unless_from_stub(&self.extensions).check(cx)?;
                            continue;
                        }
                        Err(status) => Err(status),
                    }
                }
                Err(error) => Err(stream.permit().status_of(&error)),
            };
            if let Some(log) = log.filter(|_| self.attempt.keeps_request) {
                self.body.frames = log.frames;
            }
            let response = head.inspect_err(|status| stream.report(|| status.code()))?;
            stream.answered(|| status::code(response.headers()).is_none());
            let upload =
                pump.map(|pump| (pump, mem::replace(&mut self.body, Buffered::new(Body::empty()))));
            return Poll::Ready(Ok(Download::start(response, stream, upload)));
        }
    }
}

/// A call's own `user-agent` goes before the channel's, as under tonic.
#[inline]
fn add_user_agent(headers: &mut HeaderMap, channel: &HeaderValue) {
    match headers.entry(USER_AGENT) {
        Entry::Vacant(field) => _ = field.insert(channel.clone()),
        Entry::Occupied(mut field) => {
            let both = [field.get().as_bytes(), channel.as_bytes()].join(&b' ');
            field.insert(HeaderValue::try_from(both).expect("two values and a space make a value"));
        }
    }
}

impl Sent {
    /// Sends as much of the request as the window allows. Only the caller's own stream can fail
    /// this.
    fn poll_upload(
        &mut self,
        body: &mut Buffered<Body>,
        handle: &mut CancelHandle,
        attempt: &mut Attempt,
        budget: &Arc<ReplayBudget>,
        cx: &mut Context<'_>,
    ) -> Result<(), Status> {
        let Some(pump) = &mut self.pump else { return Ok(()) };
        let Poll::Ready(pumped) = pump.poll(cx, body, |frame| {
            self.log.take_if(|log| !log.keep(frame, (!attempt.is_replayable).then_some(budget)));
        }) else {
            return Ok(());
        };
        let is_whole = !matches!(pumped, Pumped::Closed | Pumped::ClosedAtEnd);
        if !matches!(pumped, Pumped::Closed) {
            // A resend must not read a finished stream again.
            body.end(Ok(None), &mut handle.0);
        }
        if let Pumped::Failed(status) = pumped {
            // Dropping the stream resets it. h2 would put an explicit reset behind the queued
            // messages of a stream that it has not opened yet, and so send them all.
            return Err(status);
        }
        pump.end_upload(pumped)?;
        self.pump = None;
        if let Some(written) = attempt.written.take_if(|_| is_whole) {
            _ = written.send(());
        }
        Ok(())
    }
}

impl Future for Sending {
    type Output = Result<Response<Download>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let output = ready!(self.poll_response(cx));
        // Lets go of the stream and its endpoint now, not when the future is dropped.
        self.state = State::Unsent;
        Poll::Ready(output)
    }
}

impl fmt::Debug for Sending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").field("path", &self.path).finish_non_exhaustive()
    }
}
