//! One accepted connection, from its handshake to a close that loses nothing.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use tokio::io::{AsyncWriteExt, copy, sink};
use tonic::{Code, Status};

use super::call_limit::ConnectionCalls;
use super::handshake::{Established, HURRIED_TIMEOUT, establish};
use super::interrupts::Interrupts;
use super::listener::Socket;
use super::stream::Peer;
use super::stream_table::{Growth, StreamTable};
use super::unsent::ConnectionReplies;
use super::{Responder, Transport, refusal, stream};
use crate::BoxError;
use crate::rt::{self, Latch, Mutex, OwnedSemaphorePermit, RuntimeHandle, sleep, timeout};
use crate::transport::events::Events;
use crate::transport::http2::server::{Connection, SendResponse};
use crate::transport::http2::{Reason, RecvStream};
use crate::transport::inbox::{Collector, Inbound};
use crate::transport::jitter;
use crate::transport::outbox::{Gathered, Liveness, WriteStall};
use crate::transport::trust::Trust;
use crate::wire::status;

/// How long a server waits for its peer at each step of a close that nothing hurries. A slow link
/// may still be carrying a whole window.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

/// How many requests h2 may turn away by itself on one connection. h2's own cap on protocol errors
/// does not count those that it answers with HTTP 431.
const MAX_UNSEEN_REQUESTS: usize = 1_024;

const TABLES_FULL: &str = "the server's stream tables are full, and this one's is the largest";

/// `permit` is `None` if an idle connection has been told to give up its own.
pub(super) async fn serve(
    transport: Arc<Transport>,
    socket: Box<dyn Socket>,
    responder: impl Responder,
    permit: Option<OwnedSemaphorePermit>,
) {
    if let Err(error) = try_serve(&transport, socket, responder, permit).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn try_serve(
    transport: &Transport,
    socket: Box<dyn Socket>,
    responder: impl Responder,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<(), BoxError> {
    // The first and last steps are boxed, so that an idle connection keeps no room for them.
    let permit = match permit {
        Some(permit) => permit,
        None => Box::pin(timeout(2 * HURRIED_TIMEOUT, transport.connections.acquire())).await?,
    };
    let calls = Arc::new(ConnectionCalls::new(&transport.calls));
    let permit = transport.connections.register(permit, &calls);
    let established = Box::pin(permit.evicted().unless_set(establish(transport, socket))).await;
    let Established { connection, io, mut outbox, collector, peer_info, extensions, trust } =
        established.ok_or("the handshake made room for another connection")??;

    let peer = Arc::new(Peer {
        responder,
        extensions,
        peer_info,
        calls,
        replies: ConnectionReplies::new(&transport.unsent, collector.connection_number()),
        runtime: RuntimeHandle::here(),
        interrupts: Interrupts::default(),
        orphans: Mutex::default(),
        _running: transport.tasks.token(),
    });
    let mut task = Task {
        transport,
        peer: &peer,
        trust: trust.as_ref(),
        connection,
        collector,
        write_stall: outbox.write_stall(),
        table: transport.stream_tables.add(),
        events: Events::new(),
        phase: Phase::Open,
        requests: 0,
    };
    task.subscribe(permit.evicted(), outbox.liveness());
    outbox.during(poll_fn(move |cx| task.poll(cx))).await?;
    drop(peer);

    Box::pin(async move {
        let mut lingering = pin!(timeout(CLOSE_TIMEOUT, linger(io)));
        let unhurried = transport.cut.unless_set(&mut lingering);
        let has_closed = permit.evicted().unless_set(unhurried).await.flatten().is_some();
        drop(permit);
        if !has_closed {
            _ = timeout(HURRIED_TIMEOUT, lingering).await;
        }
    })
    .await;
    Ok(())
}

/// Input to a closed socket resets it, and the peer then loses what it has not yet received.
async fn linger(mut io: Gathered) {
    _ = io.shutdown().await;
    _ = copy(&mut io, &mut sink()).await;
}

/// Each event also sends GOAWAY, if none has been sent.
enum Event {
    /// The server is stopping, or its trust in the client is ending.
    Drain,
    /// The connection has reached `max_connection_age`.
    Aged,
    /// A new connection waits for this one's permit.
    Evicted,
    /// After GOAWAY, h2 waits for ever for the answer to its ping, even with no call open.
    GoAwayOverdue,
    /// The grace of a stop or of `max_connection_age` has run out.
    Cut,
    Close(&'static str),
}

#[derive(PartialEq)]
enum Phase {
    Open,
    /// GOAWAY is on its way. Requests that cross it are still served.
    GoingAway,
    /// Every further request is refused.
    Refusing,
}

/// The state of a connection's task between its handshake and its close.
struct Task<'a, R> {
    transport: &'a Transport,
    peer: &'a Arc<Peer<R>>,
    trust: Option<&'a Trust>,
    connection: Connection,
    collector: Collector,
    write_stall: Arc<WriteStall>,
    table: StreamTable<'a>,
    events: Events<'a, Event>,
    phase: Phase,
    /// How many requests h2 has passed on.
    requests: u32,
}

impl<'a, R: Responder> Task<'a, R> {
    fn subscribe(&mut self, evicted: &'a Latch, liveness: Liveness) {
        let (Transport { settings, draining, cut, .. }, peer) = (self.transport, self.peer);
        self.events.emit_when(Event::Drain, draining.wait());
        self.events.emit_when(Event::Cut, cut.wait());
        self.events.emit_when(Event::Evicted, evicted.wait());
        self.events.emit_when(Event::Close(TABLES_FULL), self.table.evicted());
        if let Some(trust) = self.trust {
            self.events.emit_when(Event::Drain, trust.until_notice());
            self.events.emit_when(Event::Drain, trust.until_lapsed());
        }
        if let Some(older_calls) = peer.responder.older_calls() {
            self.events.keep_running(peer.interrupts.follow(older_calls));
        }
        if let Some(age) = settings.max_connection_age {
            // gRFC A9's jitter keeps connections that were made together from all ending together.
            self.events.emit_when(Event::Aged, sleep(jitter(age, 0.1)));
        }
        if let Some(keepalive) = settings.keepalive
            && let Some(pings) = self.connection.pings()
        {
            // A call that starts shows that the client lives, so only one that stays open matters.
            let until_busy = move || async move {
                while peer.calls.open() == 0 {
                    sleep(keepalive.interval).await;
                }
            };
            let dead = keepalive.until_dead(pings, liveness, until_busy);
            self.events.emit_when(Event::Close("the client did not answer a keepalive ping"), dead);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        while let Some(event) = self.events.next_ready(cx) {
            self.handle(event)?;
        }
        while let Poll::Ready(accepted) = self.connection.poll_accept(cx) {
            let Some((request, respond)) = accepted.transpose()? else {
                return Poll::Ready(Ok(()));
            };
            self.requests += 1;
            self.grow_table(cx)?;
            self.start_call(request, respond, cx);
            // With no request left, asking again would only poll the whole connection once more.
            if self.requests == self.peer.peer_info.streams_opened() {
                break;
            }
        }
        let unseen = self.peer.peer_info.streams_opened().saturating_sub(self.requests) as usize;
        if unseen > self.table.unseen {
            self.table.unseen = unseen;
            // After GOAWAY, h2 also ignores the requests that an honest client had queued.
            if unseen > MAX_UNSEEN_REQUESTS && self.phase == Phase::Open {
                return Poll::Ready(Err("the client sent too many invalid requests".into()));
            }
            self.grow_table(cx)?;
        }
        self.collector.collect(cx, |window| self.connection.set_stream_window(window));
        Poll::Pending
    }

    #[inline]
    fn grow_table(&mut self, cx: &Context<'_>) -> Result<(), BoxError> {
        let calls = &self.peer.calls;
        match self.table.grow(calls.open(), calls.resets(), self.write_stall.is_blocked()) {
            Growth::Fits => {}
            Growth::OverShare => self.go_away_soon(cx),
            Growth::OverLimit => return Err(TABLES_FULL.into()),
        }
        Ok(())
    }

    #[inline]
    fn start_call(
        &mut self,
        request: Request<RecvStream>,
        mut respond: SendResponse,
        cx: &Context<'_>,
    ) {
        let Peer { responder, calls, .. } = &**self.peer;
        let header_limit = self.transport.settings.http2.max_header_list_size;
        let refusal = refusal::of(&request, header_limit).or_else(|| {
            (!calls.try_begin()).then(|| status::trailers_only(Err(calls.refusal()), ()))
        });
        if let Some(refusal) = refusal {
            responder.refused(
                request.uri().path(),
                status::code(refusal.headers()).unwrap_or(Code::Unknown),
            );
            _ = respond.send_response(refusal, true);
            return calls.note_reset();
        }
        // GOAWAY alone would still serve the requests that cross it, or that ignore it.
        let is_distrusted = self.trust.is_some_and(Trust::has_lapsed);
        let accepted = if self.phase == Phase::Refusing || is_distrusted {
            responder.refused(request.uri().path(), Code::Unavailable);
            None
        } else {
            responder.accept(&request)
        };
        let Some(accepted) = accepted else {
            // GOAWAY goes first, or the client could resend the request on this connection.
            self.go_away_soon(cx);
            respond.send_reset(Reason::REFUSED_STREAM);
            self.peer.calls.note_reset();
            return self.peer.calls.end();
        };
        let request =
            request.map(|stream| stream::Incoming(Inbound::new(stream, self.collector.inboxes())));
        rt::spawn(stream::serve(Arc::clone(self.peer), accepted, request, respond));
    }

    #[cold]
    fn handle(&mut self, event: Event) -> Result<(), BoxError> {
        self.go_away();
        match event {
            Event::Drain => {}
            Event::Aged => {
                if let Some(grace) = self.transport.settings.max_connection_age_grace {
                    self.events.emit_when(Event::Cut, sleep(grace));
                }
            }
            // A call has come since the connection was chosen, so it closes gracefully.
            Event::Evicted if self.peer.calls.open() > 0 => {}
            Event::Evicted => self.close("the idle client did not take GOAWAY", HURRIED_TIMEOUT),
            Event::GoAwayOverdue if self.connection.has_streams() => {
                self.phase = Phase::Refusing;
                self.events.emit_when(Event::GoAwayOverdue, sleep(CLOSE_TIMEOUT));
            }
            Event::GoAwayOverdue => self.close("the client ignored GOAWAY", CLOSE_TIMEOUT),
            Event::Cut => {
                self.phase = Phase::Refusing;
                let aged = "the call outlasted its connection's `max_connection_age_grace`";
                let is_stop = self.transport.cut.is_set();
                let status = if is_stop { status::stopped() } else { Status::unavailable(aged) };
                self.peer.interrupts.cut(status);
                let close = Event::Close("the client did not take its last statuses");
                self.events.emit_when(close, sleep(HURRIED_TIMEOUT));
            }
            Event::Close(reason) => return Err(reason.into()),
        }
        Ok(())
    }

    fn go_away(&mut self) {
        if self.phase == Phase::Open {
            self.phase = Phase::GoingAway;
            self.connection.graceful_shutdown();
            self.events.emit_when(Event::GoAwayOverdue, sleep(CLOSE_TIMEOUT));
        }
    }

    /// For use after this turn's events were polled. The wake starts the new event's timer.
    #[cold]
    fn go_away_soon(&mut self, cx: &Context<'_>) {
        self.go_away();
        cx.waker().wake_by_ref();
    }

    /// Sends a last GOAWAY, and gives up with `reason` if that has not left within `limit`.
    fn close(&mut self, reason: &'static str, limit: Duration) {
        self.connection.abrupt_shutdown();
        self.events.emit_when(Event::Close(reason), sleep(limit));
    }
}
