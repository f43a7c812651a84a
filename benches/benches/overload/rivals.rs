//! tower-resilience's adaptive limiters, at each of the settings that the benchmark tries.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tonic::Code;
use tower_resilience_adaptive::{Aimd, Algorithm, ConcurrencyAlgorithm, Gradient2, Vegas};

use crate::load::{Pool, Server};

const MAX_LIMIT: usize = 10_000;

#[derive(Clone, Copy, Debug)]
pub enum Rival {
    Aimd { initial: usize, threshold_millis: u64, decrease: f64 },
    Vegas { initial: usize, alpha: usize },
    Gradient2 { initial: usize, tolerance: f64, window: usize },
}

impl Rival {
    /// The settings of each algorithm, which include the crate's defaults but for a higher maximum.
    pub fn settings() -> [Vec<Self>; 3] {
        let [mut aimd, mut vegas, mut gradient] = Default::default();
        for initial in [10, 20, 200] {
            for threshold_millis in [100, 200, 400, 3000] {
                let with = |decrease| Self::Aimd { initial, threshold_millis, decrease };
                Vec::extend(&mut aimd, [0.5, 0.9, 0.99].map(with));
            }
            Vec::extend(&mut vegas, [3, 10, 30, 100].map(|alpha| Self::Vegas { initial, alpha }));
            for tolerance in [1.0, 1.5, 3.0] {
                let with = |window| Self::Gradient2 { initial, tolerance, window };
                Vec::extend(&mut gradient, [600, 60_000].map(with));
            }
        }
        [aimd, vegas, gradient]
    }

    pub fn algorithm(self) -> Algorithm {
        match self {
            Self::Aimd { initial, threshold_millis, decrease } => {
                let aimd = Aimd::builder().initial_limit(initial).max_limit(MAX_LIMIT);
                let aimd = aimd.latency_threshold(Duration::from_millis(threshold_millis));
                Algorithm::Aimd(aimd.decrease_factor(decrease).build().unwrap())
            }
            Self::Vegas { initial, alpha } => {
                Algorithm::Vegas(Vegas::new(initial, 1, MAX_LIMIT, alpha, 2 * alpha).unwrap())
            }
            Self::Gradient2 { initial, tolerance, window } => {
                let gradient = Gradient2::builder().initial_limit(initial).max_limit(MAX_LIMIT);
                Algorithm::Gradient2(
                    gradient.rtt_tolerance(tolerance).long_window(window).build().unwrap(),
                )
            }
        }
    }

    /// The crate's service reads the system's clock, so on virtual time this stands in for it. It is
    /// as if that were under `load_shed` and over a timeout, so that it learns of calls that are late.
    pub fn before(self, pool: &Arc<Pool>) -> Server {
        let (shared, pool) = (Arc::new((self.algorithm(), AtomicUsize::new(0))), Arc::clone(pool));
        Box::new(move |call| {
            if shared.1.load(Ordering::Relaxed) >= shared.0.limit() {
                return std::future::ready(Code::ResourceExhausted).boxed();
            }
            shared.1.fetch_add(1, Ordering::Relaxed);
            let (shared, began) = (Arc::clone(&shared), Instant::now());
            let work =
                timeout(call.deadline.unwrap_or(Duration::MAX), Arc::clone(&pool).serve(call));
            let record = move |outcome: Result<(), _>| {
                let running = shared.1.fetch_sub(1, Ordering::Relaxed);
                match outcome {
                    Ok(()) => shared.0.record_success_with_load(began.elapsed(), running),
                    Err(_) => shared.0.record_failure(),
                }
                outcome.map_or(Code::DeadlineExceeded, |()| Code::Ok)
            };
            work.map(record).boxed()
        })
    }
}
