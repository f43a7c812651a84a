//! The task that takes connections from the listener.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::{Listener, Responder, Transport, connection};
use crate::rt::{self, Instant, sleep, timeout};

/// The pause after a failed `accept` doubles from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// How long a drain gives the dials that have begun to finish: a round trip across a continent.
const DIAL_GRACE: Duration = Duration::from_millis(50);

/// How many connections a drain takes from the listener's backlog, in case it has no end of them.
const MAX_BACKLOG: usize = 1 << 16;

/// Returns once the server drains, or the listener ends.
pub(super) async fn run(
    transport: Arc<Transport>,
    mut listener: Listener,
    responder: impl Responder + Clone,
) {
    let Transport { settings, connections, draining, cut, tasks, .. } = &*transport;
    let mut refusals = ThrottledWarning::default();
    let mut serve = |socket| {
        let permit = connections.try_acquire();
        if permit.is_some() || connections.evict_idlest(rt::now()) {
            let transport = Arc::clone(&transport);
            tasks.spawn(connection::serve(transport, socket, responder.clone(), permit));
        } else {
            refusals.log("refused a connection", &"`max_connections` is reached");
        }
    };

    let (mut failures, mut pause) = (ThrottledWarning::default(), MIN_PAUSE);
    let mut accept_all = async |listener: &mut Listener| {
        while let Some(accepted) = listener.accept(settings.tcp).await {
            match accepted {
                Ok(socket) => {
                    pause = MIN_PAUSE;
                    serve(socket);
                }
                // The process is usually out of file descriptors, until some connection ends.
                Err(error) => {
                    failures.log("cannot accept a connection", &error);
                    sleep(pause).await;
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
        }
    };
    if draining.unless_set(accept_all(&mut listener)).await.is_none() {
        // A client counts as connected before its server can accept it, and sends its request.
        if listener.refuse_new_dials() {
            cut.unless_set(timeout(DIAL_GRACE, accept_all(&mut listener))).await;
        }
        // Closing the listener would reset the connections in its backlog, which may carry requests.
        listener.into_backlog(settings.tcp).take(MAX_BACKLOG).for_each(serve);
    }
}

/// Logs a recurring warning at most once in ten seconds.
#[derive(Default)]
struct ThrottledWarning {
    last: Option<Instant>,
    times: u64,
}

impl ThrottledWarning {
    fn log(&mut self, message: &str, cause: &dyn Display) {
        self.times += 1;
        let now = rt::now();
        if self.last.is_none_or(|last| now - last >= Duration::from_secs(10)) {
            tracing::warn!(%cause, times = self.times, "{message}");
            *self = Self { last: Some(now), times: 0 };
        }
    }
}
