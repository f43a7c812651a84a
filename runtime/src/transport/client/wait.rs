//! A call's wait for a stream. The first call to wait also starts the channel task.

use std::fmt;
use std::sync::Arc;

use super::channel_task::ChannelTask;
use super::pool::Pool;
use super::queue::{Grant, Position};
use crate::policy::PickOptions;
use crate::rt::{Handle, oneshot};

/// Waits in the pool's queue. Unless `waits_for_ready`, the call fails once every endpoint has.
pub(super) async fn for_stream(
    pool: Arc<Pool>,
    options: PickOptions,
    tried: u64,
    waits_for_ready: bool,
) -> Grant {
    let mut failed_starts = 0;
    loop {
        let (answer, answered) = oneshot::channel();
        let (position, unowned) = pool.join(options.clone(), tried, waits_for_ready, answer)?;
        let _queued = Queued { pool: &pool, position };
        if let Some(resolution) = unowned {
            let task = ChannelTask::new(Arc::clone(&pool), resolution);
            // A runtime that is shutting down drops the task at once. The caller's own is next.
            let runtime = match failed_starts {
                0 => pool.runtime.get(),
                1 => Handle::try_current().ok(),
                _ => None,
            };
            match runtime {
                Some(runtime) => {
                    failed_starts +=
                        u8::from(pool.tasks.spawn_on(task.run(), &runtime).is_finished());
                }
                None => task.fail("a channel needs a tokio runtime, and none is running"),
            }
        } else {
            pool.wake_task.notify_one();
        }
        // No answer means that the channel task has ended, perhaps with its runtime.
        if let Ok(answer) = answered.await {
            return answer;
        }
    }
}

/// Displays what a call is waiting for at that moment.
pub(super) struct PoolWait {
    pub(super) pool: Arc<Pool>,
    pub(super) options: PickOptions,
}

impl fmt::Display for PoolWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.pool.state().states.wait_reason(&self.options);
        f.write_str(&text)
    }
}

/// Takes a call that gives up out of the queue.
struct Queued<'a> {
    pool: &'a Pool,
    position: Position,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let waiter = self.pool.state().queue.leave(self.position);
        // After the lock, since this wakes the call's task.
        drop(waiter);
    }
}
