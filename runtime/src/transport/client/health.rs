//! Watches one endpoint's health service over one of its connections, by gRFC A17.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue};
use tonic::body::Body;
use tonic::{Code, Status};

use super::Settings;
use super::connected::PooledConnection;
use super::connection::{StreamPermit, Unopened};
use super::download::Download;
use super::picked_stream::PickedStream;
use super::pool::Pool;
use crate::balance::health::{self, Health};
use crate::balance::redial::Backoff;
use crate::balance::subchannel_states::EndpointId;
use crate::rt::{sleep, timeout};
use crate::wire::framing::{self, Reassembler};
use crate::wire::{Buffered, End, Frames, Item, headers, poll_item, reply, status};

const REWATCH: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// A real message has two bytes. A server cannot make the channel hold more than this of one.
const MAX_MESSAGE: usize = 4 << 10;

/// Reports each change of health to the pool. The channel task drops this future when the
/// connection retires, so the watch never delays a server's stop.
pub(super) async fn watch(
    pooled: &Arc<PooledConnection>,
    service: &str,
    pool: &Pool,
    id: EndpointId,
) -> Infallible {
    let mut has_warned = false;
    let mut report = |health: Health| {
        if let Health::NoVerdict(reason) = &health
            && !mem::replace(&mut has_warned, true)
        {
            let address = pooled.connection.name();
            tracing::warn!(address, service, reason, "a health check gives no verdict");
        }
        pool.update_states(|states| states.set_health(id, service, health));
    };
    let settings = &pool.settings;
    let mut backoff = REWATCH;
    loop {
        let mut permit = pooled.connection.try_acquire();
        if permit.is_none() && !pooled.connection.is_retired() {
            pool.update_states(|states| _ = states.presume_health(id, service));
            permit = pooled.connection.acquire().await;
        }
        let Some(permit) = permit else { break };
        let limit = settings.connect_timeout;
        let silent = |_| Err(Status::deadline_exceeded(format!("no answer within {limit:?}")));
        match timeout(limit, start(pooled, permit, service, settings)).await.unwrap_or_else(silent)
        {
            Ok((mut replies, first)) => {
                report(first);
                // When the watch ends, its last status stands until the next watch gives one.
                while let Ok(health) = replies.next().await {
                    report(health);
                }
                backoff = REWATCH;
            }
            Err(_) if pooled.connection.is_retired() => break,
            Err(status) if status.code() == Code::Unimplemented => {
                tracing::info!(service, "a server has no health service, so it counts as healthy");
                report(Health::Serving);
                break;
            }
            Err(status) => {
                let failure = status::summary(&status);
                report(Health::NoVerdict(format!("its health check failed with {failure}")));
            }
        }
        sleep(backoff.next()).await;
    }
    std::future::pending().await
}

/// Starts a watch, and waits for its first status.
async fn start(
    pooled: &Arc<PooledConnection>,
    mut permit: StreamPermit,
    service: &str,
    settings: &Settings,
) -> Result<(Replies, Health), Status> {
    let fields = [
        (CONTENT_TYPE, headers::GRPC),
        (TE, HeaderValue::from_static("trailers")),
        (USER_AGENT, settings.user_agent.clone()),
    ];
    let path = PathAndQuery::from_static(health::WATCH_PATH);
    let mut pump = match permit.open(path, HeaderMap::from_iter(fields)) {
        Ok(opened) => opened,
        Err(Unopened::Retired) => return Err(Status::unavailable("the connection has closed")),
        Err(Unopened::Invalid(status)) => return Err(status),
    };
    let request = Frames::one(framing::frame(&health::request(service), false)?);
    let mut request = Buffered::<Body>::ended(request, Ok(None));
    let pumped = poll_fn(|cx| pump.poll(cx, &mut request, |_| ())).await;
    pump.end_upload(pumped)?;

    let response = poll_fn(|cx| permit.poll_response(cx)).await;
    let mut response = response.map_err(|error| permit.status_of(&error))?;
    reply::check_opening(&mut response, |body| body.is_end_stream())?;
    if status::code(response.headers()).is_some() {
        return Err(end_of_watch(Ok(Some(response.headers().clone()))));
    }
    let body = Download::start(response, PickedStream::new(pooled, permit, None), None).into_body();
    let mut replies = Replies { body, messages: Reassembler::default() };
    let first = replies.next().await?;
    Ok((replies, first))
}

struct Replies {
    body: Download,
    messages: Reassembler,
}

impl Replies {
    /// The latest of the messages that come next.
    async fn next(&mut self) -> Result<Health, Status> {
        let (mut latest, mut unread) = (None, 0);
        while unread <= MAX_MESSAGE {
            let data = match poll_fn(|cx| poll_item(&mut self.body, cx)).await {
                Item::Data(data) => data,
                Item::End(end) => return Err(end_of_watch(end)),
            };
            self.messages.feed(&data, |it| latest = Some(Health::from_response(it.bytes())));
            if let Some(health) = latest {
                return Ok(health);
            }
            unread += data.len();
        }
        Err(Status::resource_exhausted(format!("a message of over {MAX_MESSAGE} bytes")))
    }
}

fn end_of_watch(end: End) -> Status {
    status::from_end(end).err().unwrap_or_else(|| Status::unknown("the watch ended"))
}
