//! Holds a refusal back until GOAWAY is ahead of it, or the client could send that request to the
//! same connection again.

use std::sync::Arc;

use crate::rt::Latch;

/// Held by the connection's task. However that ends, no call is left waiting.
#[derive(Default)]
pub(crate) struct GoingAway(Arc<Latch>);

/// Held by the connection's calls.
pub(crate) struct AfterGoAway(Arc<Latch>);

impl GoingAway {
    pub(crate) fn waiter(&self) -> AfterGoAway {
        AfterGoAway(Arc::clone(&self.0))
    }

    /// Call it once GOAWAY is queued.
    pub(crate) fn announce(&self) {
        self.0.set();
    }

    pub(crate) fn is_announced(&self) -> bool {
        self.0.is_set()
    }
}

impl Drop for GoingAway {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl AfterGoAway {
    /// Returns once GOAWAY is queued, or the connection has ended.
    pub(crate) async fn wait(&self) {
        self.0.wait().await;
    }
}
