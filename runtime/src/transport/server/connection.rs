//! One accepted connection, from its handshake to a close that loses nothing.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use http::Extensions;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::listener::Socket;
use super::{Answer, Settings, Transport, stream};
use crate::BoxError;
use crate::rt::Latch;
use crate::transport::alarms::Alarms;
use crate::transport::jitter;
use crate::transport::outbox::{Gathered, gather};

/// How long a stopping server waits for a peer at each step: to finish a handshake and, after the
/// cut, to take the last statuses and to close its own side.
const PATIENCE: Duration = Duration::from_secs(1);

/// The same for a close that nothing hurries. A slow link may still be carrying a whole window.
const FAREWELL: Duration = Duration::from_secs(20);

/// h2 closes a connection once this many streams were reset before they could be accepted. Its
/// default of 20 is less than one burst of honest cancellations.
const RESETS_BEFORE_ACCEPT: usize = 16_384;

type Http2<'a> = h2::server::Connection<&'a mut Gathered, Bytes>;

/// What the calls of one connection share.
pub(super) struct Peer<A> {
    pub(super) answer: A,
    pub(super) extensions: Extensions,
    pub(super) max_header_list_size: usize,
    /// GOAWAY is ahead of anything that a call sends from now on.
    pub(super) going_away: Latch,
    /// Calls must end now, with UNAVAILABLE.
    pub(super) cut: Latch,
    /// The server has not finished while any of these calls runs.
    _running: TaskTrackerToken,
}

pub(super) async fn serve(
    transport: Arc<Transport>,
    socket: Box<dyn Socket>,
    answer: impl Answer,
    _place: OwnedSemaphorePermit,
) {
    if let Err(error) = try_serve(&transport, socket, answer).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn try_serve(
    transport: &Transport,
    socket: Box<dyn Socket>,
    answer: impl Answer,
) -> Result<(), BoxError> {
    let settings = &transport.settings;
    // A client may send its first call as soon as it has our SETTINGS. So a drain does not drop
    // a handshake at once: it lets it finish, and GOAWAY then says that the call was not taken.
    let give_up = async {
        let drained = async {
            transport.draining.wait().await;
            transport.cut.unless_set(sleep(PATIENCE)).await
        };
        _ = timeout(settings.handshake_timeout, drained).await;
    };
    let (mut io, mut outbox, extensions);
    // In a block, so that the timer does not stay registered for the connection's life.
    let connection = {
        let mut give_up = pin!(give_up);
        let opened;
        (opened, extensions) = tokio::select! {
            opened = socket.open(settings) => opened?,
            () = &mut give_up => return Err("the TLS handshake timed out".into()),
        };
        (io, outbox) = gather(opened, &transport.tasks);
        tokio::select! {
            connection = outbox.during(builder(settings).handshake(&mut io)) => connection?,
            () = give_up => return Err("the HTTP/2 handshake timed out".into()),
        }
    };
    let peer = Arc::new(Peer {
        answer,
        extensions,
        max_header_list_size: settings.http2.max_header_list_size as usize,
        going_away: Latch::default(),
        cut: Latch::default(),
        _running: transport.tasks.token(),
    });
    outbox.during(run(transport, connection, &peer)).await?;

    // Input to a closed socket resets it, and the peer then loses what it has not yet received.
    let linger = async {
        _ = io.shutdown().await;
        _ = copy(&mut io, &mut sink()).await;
    };
    let mut linger = pin!(timeout(FAREWELL, linger));
    if transport.cut.unless_set(&mut linger).await.is_none() {
        _ = timeout(PATIENCE, linger).await;
    }
    Ok(())
}

fn builder(settings: &Settings) -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(settings.http2.stream_window)
        .initial_connection_window_size(settings.http2.connection_window)
        .max_frame_size(settings.http2.max_frame_size)
        .max_header_list_size(settings.http2.max_header_list_size)
        .data_frame_budget(settings.http2.data_frame_budget())
        .max_concurrent_streams(settings.max_concurrent_streams)
        .max_concurrent_reset_streams(RESETS_BEFORE_ACCEPT)
        .max_pending_accept_reset_streams(RESETS_BEFORE_ACCEPT);
    builder
}

enum Alarm {
    Drain,
    Aged,
    /// After GOAWAY, h2 waits for ever for the answer to a ping, even with no call open.
    Lingering,
    Cut,
    Close(&'static str),
}

async fn run<A: Answer>(
    transport: &Transport,
    mut connection: Http2<'_>,
    peer: &Arc<Peer<A>>,
) -> Result<(), BoxError> {
    let settings = &transport.settings;
    let mut alarms = Alarms::new();
    alarms.set(Alarm::Drain, transport.draining.wait());
    alarms.set(Alarm::Cut, transport.cut.wait());
    if let Some(age) = settings.max_connection_age {
        // gRFC A9's jitter, so that connections made together do not all end together.
        alarms.set(Alarm::Aged, sleep(jitter(age, 0.1)));
    }
    if let Some(keepalive) = settings.keepalive
        && let Some(pings) = connection.ping_pong()
    {
        let dead = keepalive.until_dead(pings, || Arc::strong_count(peer) > 1);
        alarms.set(Alarm::Close("the client did not answer a keepalive ping"), dead);
    }

    poll_fn(|cx| {
        while let Some(alarm) = alarms.raised(cx) {
            if !peer.going_away.is_set() {
                connection.graceful_shutdown();
                peer.going_away.set();
                alarms.set(Alarm::Lingering, sleep(FAREWELL));
            }
            match alarm {
                Alarm::Drain => {}
                Alarm::Lingering if connection.has_streams() => {
                    alarms.set(Alarm::Lingering, sleep(FAREWELL));
                }
                Alarm::Lingering => {
                    // Unlike dropping the connection, this sends its last frames and last id.
                    connection.abrupt_shutdown(Reason::NO_ERROR);
                    alarms.set(Alarm::Close("the client ignored GOAWAY"), sleep(FAREWELL));
                }
                Alarm::Aged => {
                    if let Some(grace) = settings.max_connection_age_grace {
                        alarms.set(Alarm::Cut, sleep(grace));
                    }
                }
                Alarm::Cut => {
                    peer.cut.set();
                    alarms.set(
                        Alarm::Close("the client did not take its last statuses"),
                        sleep(PATIENCE),
                    );
                }
                Alarm::Close(reason) => return Poll::Ready(Err(reason.into())),
            }
        }
        loop {
            let Some((request, respond)) = ready!(connection.poll_accept(cx)).transpose()? else {
                return Poll::Ready(Ok(()));
            };
            tokio::spawn(stream::serve(Arc::clone(peer), request, respond));
        }
    })
    .await
}
