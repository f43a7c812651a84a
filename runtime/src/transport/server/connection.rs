//! One accepted connection, from its handshake to a close that loses nothing.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::{OwnedSemaphorePermit, SetOnce};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::handshake::{Greeted, PATIENCE, greet};
use super::listener::Socket;
use super::stream::Peer;
use super::{Responder, Transport, stream};
use crate::BoxError;
use crate::transport::alarms::Alarms;
use crate::transport::http2::Reason;
use crate::transport::http2::server::Connection;
use crate::transport::inbox::{Collector, Inbound};
use crate::transport::jitter;
use crate::transport::outbox::{Gathered, Liveness};
use crate::wire::status;

/// How long a server waits for a peer in a close that nothing hurries. A slow link may still be carrying a whole window.
const FAREWELL: Duration = Duration::from_secs(20);

pub(super) async fn serve(
    transport: Arc<Transport>,
    socket: Box<dyn Socket>,
    answer: impl Responder,
    _permit: OwnedSemaphorePermit,
) {
    if let Err(error) = try_serve(&transport, socket, answer).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn try_serve(
    transport: &Transport,
    socket: Box<dyn Socket>,
    answer: impl Responder,
) -> Result<(), BoxError> {
    // The first and last steps are boxed, so that an idle connection keeps no room for them.
    let Greeted { connection, io, mut outbox, collector, peer_info, extensions } =
        Box::pin(greet(transport, socket)).await?;
    let peer = Arc::new(Peer {
        answer,
        extensions,
        peer_info,
        cut: SetOnce::new(),
        _running: transport.tasks.token(),
    });
    let liveness = outbox.liveness();
    outbox.during(run(transport, connection, collector, liveness, &peer)).await?;

    drop(peer);
    Box::pin(linger(transport, io)).await;
    Ok(())
}

/// Input to a closed socket resets it, and the peer then loses what it has not yet received.
async fn linger(transport: &Transport, mut io: Gathered) {
    let linger = async {
        _ = io.shutdown().await;
        _ = copy(&mut io, &mut sink()).await;
    };
    let mut linger = pin!(timeout(FAREWELL, linger));
    if transport.cut.unless_set(&mut linger).await.is_none() {
        _ = timeout(PATIENCE, linger).await;
    }
}

enum Alarm {
    Drain,
    Aged,
    /// After GOAWAY, h2 waits for ever for the answer to a ping, even with no call open.
    Lingering,
    Cut,
    Close(&'static str),
}

async fn run<A: Responder>(
    transport: &Transport,
    mut connection: Connection,
    mut collector: Collector,
    liveness: Liveness,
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
        && let Some(pings) = connection.pings()
    {
        // A call that starts shows that the client lives, so only one that stays open matters.
        let until_busy = move || async move {
            while Arc::strong_count(peer) == 1 {
                sleep(keepalive.interval).await;
            }
        };
        let dead = keepalive.until_dead(pings, liveness, until_busy);
        alarms.set(Alarm::Close("the client did not answer a keepalive ping"), dead);
    }

    let (mut is_going_away, mut takes_calls) = (false, true);
    poll_fn(|cx| {
        while let Some(alarm) = alarms.raised(cx) {
            takes_calls &= matches!(alarm, Alarm::Drain | Alarm::Aged);
            if !std::mem::replace(&mut is_going_away, true) {
                connection.graceful_shutdown();
                alarms.set(Alarm::Lingering, sleep(FAREWELL));
            }
            match alarm {
                Alarm::Drain => {}
                Alarm::Lingering if connection.has_streams() => {
                    alarms.set(Alarm::Lingering, sleep(FAREWELL));
                }
                Alarm::Lingering => {
                    connection.abrupt_shutdown();
                    alarms.set(Alarm::Close("the client ignored GOAWAY"), sleep(FAREWELL));
                }
                Alarm::Aged => {
                    if let Some(grace) = settings.max_connection_age_grace {
                        alarms.set(Alarm::Cut, sleep(grace));
                    }
                }
                Alarm::Cut => {
                    let aged = "the call outlasted its connection's `max_connection_age_grace`";
                    let is_stop = transport.cut.is_set();
                    _ = peer.cut.set(if is_stop {
                        status::stopped()
                    } else {
                        Status::unavailable(aged)
                    });
                    alarms.set(
                        Alarm::Close("the client did not take its last statuses"),
                        sleep(PATIENCE),
                    );
                }
                Alarm::Close(reason) => return Poll::Ready(Err(reason.into())),
            }
        }
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            let Some((request, mut respond)) = accepted.transpose()? else {
                return Poll::Ready(Ok(()));
            };
            if let Some(refusal) = stream::refusal(&request, settings.http2.max_header_list_size) {
                _ = respond.send_response(refusal, true);
                continue;
            }
            let Some(accepted) = takes_calls.then(|| peer.answer.accept(&request)).flatten() else {
                // GOAWAY goes first, or the client could resend the request on this connection.
                connection.graceful_shutdown();
                respond.send_reset(Reason::REFUSED_STREAM);
                continue;
            };
            let request = request.map(|stream| Inbound::new(stream, collector.intake()));
            tokio::spawn(stream::serve(Arc::clone(peer), accepted, request, respond));
        }
        collector.collect(cx, |window| connection.set_stream_window(window));
        Poll::Pending
    })
    .await
}
