//! Ways to line tasks up that do not depend on how fast the machine is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// A place where tasks wait until the test lets them go.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    arrivals: Arc<Semaphore>,
    releases: Arc<Semaphore>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self { arrivals: Arc::new(Semaphore::new(0)), releases: Arc::new(Semaphore::new(0)) }
    }
}

impl Checkpoint {
    /// Waits here until released.
    pub async fn pass(&self) {
        self.arrivals.add_permits(1);
        self.releases.acquire().await.unwrap().forget();
    }

    /// Waits for one more task to arrive.
    pub async fn reached(&self) {
        self.arrivals.acquire().await.unwrap().forget();
    }

    /// Lets one task go, now or when it arrives.
    pub fn release(&self) {
        self.releases.add_permits(1);
    }
}

/// Yields until `condition` holds. Paused time does not advance meanwhile.
///
/// # Panics
///
/// After 30 s of real time.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < secs(30), "the condition never held");
        tokio::task::yield_now().await;
    }
}

/// Under paused time, returns once no task can run, and one virtual millisecond has passed.
pub async fn idle() {
    tokio::time::sleep(millis(1)).await;
}

/// Milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}
