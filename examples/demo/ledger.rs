//! What was published, what each call ran and how it fared.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use retune::{Retry, ServerPolicy, Snapshot};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Client,
    Server,
}

/// Interceptors in the order that they ran, each with the generation that it saw.
type Steps = Vec<(u64, String)>;

/// What one call has run on one side. It enters itself in the ledger when the call is gone.
pub struct Trail {
    side: Side,
    steps: Mutex<Steps>,
    ledger: Arc<Ledger>,
}

impl Trail {
    pub fn new(side: Side, ledger: &Arc<Ledger>) -> Arc<Self> {
        Arc::new(Self { side, steps: Mutex::default(), ledger: Arc::clone(ledger) })
    }

    pub fn enter(&self, generation: u64, name: &str) {
        lock(&self.steps).push((generation, name.to_owned()));
    }

    pub fn generation(&self) -> Option<u64> {
        lock(&self.steps).first().map(|(generation, _)| *generation)
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let steps = mem::take(&mut *lock(&self.steps));
        lock(&self.ledger.trails).push((self.side, steps));
    }
}

#[derive(Default)]
pub struct Ledger {
    /// All that a call may run under each generation. One that ends early runs the start of it.
    published: Mutex<BTreeMap<(Side, u64), Steps>>,
    trails: Mutex<Vec<(Side, Steps)>>,
    results: Mutex<BTreeMap<u64, Results>>,
}

/// The calls of one of the client's generations.
#[derive(Default)]
struct Results {
    label: String,
    successes: usize,
    latencies: Vec<Duration>,
}

impl Ledger {
    pub fn published_client(&self, Snapshot { generation, policy }: &Snapshot) {
        let attempts = match policy.retry {
            Retry::BuiltIn(options) => options.max_attempts,
            _ => 1,
        };
        let attempts = (0..attempts).flat_map(|_| policy.attempt_interceptors.names());
        self.published(Side::Client, *generation, policy.interceptors.names().chain(attempts));
        lock(&self.results).entry(*generation).or_default().label =
            policy.label.clone().unwrap_or_default();
    }

    pub fn published_server(&self, Snapshot { generation, policy }: &Snapshot<ServerPolicy>) {
        self.published(Side::Server, *generation, policy.interceptors.names());
    }

    fn published<'a>(&self, side: Side, generation: u64, names: impl Iterator<Item = &'a str>) {
        let steps = names.map(|name| (generation, name.to_owned())).collect();
        lock(&self.published).insert((side, generation), steps);
    }

    pub fn ended(&self, generation: u64, succeeded: bool, latency: Duration) {
        let mut results = lock(&self.results);
        let results = results.entry(generation).or_default();
        results.successes += usize::from(succeeded);
        results.latencies.push(latency);
    }

    /// Prints a row for each generation, all of which lasted `length`.
    pub fn print_results(&self, length: Duration) {
        println!("\ngeneration  label             calls  success  served/s      p99");
        for (generation, Results { label, successes, latencies }) in &mut *lock(&self.results) {
            latencies.sort();
            let calls = latencies.len();
            let p99 = latencies.get(calls * 99 / 100).map_or(0, Duration::as_millis);
            let success = 100.0 * *successes as f64 / calls as f64;
            let served = *successes as f64 / length.as_secs_f64();
            println!(
                "{generation:>10}  {label:<16}  {calls:>5}  {success:>6.1}%  {served:>8.0}  {p99:>4} ms"
            );
        }
    }

    /// How many trails there are, and how many of them match no single generation.
    pub fn check(&self) -> (usize, usize) {
        let (published, trails) = (lock(&self.published), lock(&self.trails));
        let is_whole = |(side, steps): &(Side, Steps)| {
            steps.first().is_none_or(|(generation, _)| {
                published.get(&(*side, *generation)).is_some_and(|all| all.starts_with(steps))
            })
        };
        (trails.len(), trails.iter().filter(|trail| !is_whole(trail)).count())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}
