//! The task that runs a connection's socket.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{Retired, Shared};
use crate::BoxError;
use crate::transport::Keepalive;
use crate::transport::alarms::Alarms;
use crate::transport::inbox::Collector;
use crate::transport::outbox::{Gathered, Outbox};

pub(super) struct Task {
    /// First, so that however the task ends, new calls stay away before the socket fails the old.
    pub(super) serving: Serving,
    pub(super) socket: h2::client::Connection<Gathered, Bytes>,
    pub(super) outbox: Outbox,
    pub(super) collector: Collector,
}

impl Task {
    pub(super) async fn run(mut self: Box<Self>) {
        let Self { serving, socket, outbox, collector } = &mut *self;
        let shared = Arc::clone(&serving.shared);
        let mut alarms = Alarms::new();
        alarms.set("the channel was stopped", shared.opener.cut.wait());
        if let Some(keepalive) = serving.keepalive
            && let Some(pings) = socket.ping_pong()
        {
            let dead = keepalive.until_dead(pings, outbox.pulse(), || shared.calls.any());
            alarms.set("it did not answer a keepalive ping", dead);
        }

        let (mut swept_at, mut interval) = (0, 0);
        let serve = poll_fn(|cx| {
            if let Some(reason) = alarms.raised(cx) {
                return Poll::Ready(Err(BoxError::from(reason)));
            }
            let closed = Pin::new(&mut *socket).poll(cx);
            serving.keep_up();
            collector.collect(cx, |window| socket.set_initial_window_size(window).is_ok());
            let read = shared.announced.read();
            if read.wrapping_sub(swept_at) > interval {
                (swept_at, interval) = (read, shared.awaited.sweep());
            }
            closed.map_err(BoxError::from)
        });
        let error = outbox.during(serve).await.err();

        tracing::debug!(address = shared.remote.name, ?error, "a connection closed");
        // Before the socket drops, which fails the calls that are left with a mere "broken pipe".
        if let Some(error) = error {
            _ = shared.closed_because.set(error.to_string());
        }
    }
}

/// Passes on to the handle what the server announces, and retires it when dropped.
pub(super) struct Serving {
    shared: Arc<Shared>,
    /// `None` also once the server has objected to it.
    keepalive: Option<Keepalive>,
    granted: usize,
}

impl Serving {
    pub(super) fn new(shared: Arc<Shared>, keepalive: Option<Keepalive>) -> Self {
        let mut serving = Self { shared, keepalive, granted: 0 };
        serving.keep_up();
        serving
    }

    #[inline]
    fn keep_up(&mut self) {
        let Shared { announced, streams, opener, remote, .. } = &*self.shared;
        let limit = (announced.stream_limit().unwrap_or(0) as usize).min(Semaphore::MAX_PERMITS);
        if limit > self.granted {
            streams.add_permits(limit - self.granted);
            self.granted = limit;
        } else if limit < self.granted {
            self.granted -= streams.forget_permits(self.granted - limit);
        }
        if let Some(go_away) = announced.go_away() {
            // Before it retires, so that the connection which replaces it has the new interval.
            if let Some(refused) = self.keepalive.take_if(|_| go_away.is_for_pings()) {
                opener.ping_less(&remote.name, refused.interval);
            }
            self.shared.retire(Retired::GoAway);
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.shared.retire(Retired::Lost);
    }
}
