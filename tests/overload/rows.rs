//! The loads that an adaptive limiter must cope with. The benchmark mounts this file too.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::load::{Call, Outcomes, Pool, Server, offer, poisson};

const WORK_MILLIS: u64 = 50;
/// The seconds for which the capacity is a third.
const OUTAGE: Range<u64> = 6..14;

#[derive(Clone, Copy, Debug)]
pub enum Row {
    /// This many times the capacity, from a cold start.
    Overload(u32),
    /// Twice the capacity. Two thirds of the workers go, and later return.
    FewerWorkers,
    /// Twice the capacity. Calls take three times as long, and later recover.
    SlowerWorkers,
    /// 70% of the capacity, from a cold start, with a tenth of the calls 2 s long and the rest 2 ms.
    Mixed,
    /// The same, with each second's calls in its first fifth.
    MixedBursts,
    /// 70% of the capacity, with each second's calls in its first 100 ms.
    Bursts,
}

impl Row {
    /// Runs the row with `scale` workers, or ten times that where some calls are slow.
    pub async fn run(
        self,
        scale: u32,
        seed: u64,
        server: impl FnOnce(&Arc<Pool>) -> Server,
    ) -> Outcomes {
        let is_mixed = matches!(self, Self::Mixed | Self::MixedBursts);
        let pool = Pool::new(scale as usize * if is_mixed { 10 } else { 1 });
        match self {
            Self::FewerWorkers => pool.lose_workers(scale * 2 / 3, OUTAGE),
            Self::SlowerWorkers => pool.slow_down(3, OUTAGE),
            _ => {}
        }
        let seconds = self.spans().last().unwrap().0.end;
        offer(server(&pool), seconds, seed, |now, random| {
            let count = poisson(self.load(now) * self.capacity(scale), random);
            (0..count).map(|_| self.call(random)).collect()
        })
        .await
    }

    /// The calls that were served in time in the row's worst span, as a share of the most possible.
    pub fn score(self, scale: u32, outcomes: &Outcomes) -> f64 {
        let score = |(span, capacity): (Range<u64>, f64)| {
            let calls = outcomes.during(span.clone());
            let most = capacity * self.capacity(scale) * (span.end - span.start) as f64;
            calls.served() / most.min(calls.0.len() as f64)
        };
        self.spans().into_iter().map(score).fold(f64::INFINITY, f64::min)
    }

    /// The seconds that count, each with the share of the capacity that there is then.
    fn spans(self) -> Vec<(Range<u64>, f64)> {
        let Range { start, end } = OUTAGE;
        match self {
            Self::Overload(_) => vec![(2..10, 1.0)],
            Self::FewerWorkers | Self::SlowerWorkers => {
                vec![(start + 5..end, 1.0 / 3.0), (end + 5..end + 8, 1.0)]
            }
            Self::Mixed | Self::MixedBursts | Self::Bursts => vec![(0..10, 1.0)],
        }
    }

    fn capacity(self, scale: u32) -> f64 {
        f64::from(scale)
            * match self {
                Self::Mixed | Self::MixedBursts => 10.0 / (0.1 * 2.0 + 0.9 * 0.002),
                _ => 1000.0 / WORK_MILLIS as f64,
            }
    }

    fn load(self, now: f64) -> f64 {
        let burst = |length: f64| if now.fract() < length - 1e-6 { 0.7 / length } else { 0.0 };
        match self {
            Self::Overload(times) => times.into(),
            Self::FewerWorkers | Self::SlowerWorkers => 2.0,
            Self::Mixed => 0.7,
            Self::MixedBursts => burst(0.2),
            Self::Bursts => burst(0.1),
        }
    }

    fn call(self, random: &mut Rng) -> Call {
        let patient = |millis| Call { deadline: Some(Duration::from_secs(5)), ..Call::new(millis) };
        match self {
            Self::Mixed | Self::MixedBursts => patient(if random.f64() < 0.1 { 2000 } else { 2 }),
            Self::Bursts => patient(WORK_MILLIS),
            _ => Call::new(WORK_MILLIS),
        }
    }
}
