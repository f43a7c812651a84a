//! The calls that ended in a stretch of time, and what is inferred from them. Times are in seconds.

/// Times below this are the scheduler's noise, and waiting that long harms nobody.
const SHORTEST_BASELINE: f64 = 0.005;

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) seconds: f64,
    pub(super) ended: f64,
    /// Those of `ended` whose callers gave up, or whose deadlines passed.
    pub(super) abandoned: f64,
    /// The sum of the calls' times, and of their squares.
    pub(super) total: f64,
    pub(super) squares: f64,
    /// The part of `total` that the calls spent waiting for a thread.
    pub(super) stalled: f64,
    pub(super) quickest: f64,
    pub(super) slowest_served: f64,
    pub(super) fewest_running: f64,
}

impl Default for Window {
    fn default() -> Self {
        let (seconds, ended, abandoned, total, squares, stalled, slowest_served) =
            Default::default();
        let (quickest, fewest_running) = (f64::INFINITY, f64::INFINITY);
        Self {
            seconds,
            ended,
            abandoned,
            total,
            squares,
            stalled,
            quickest,
            slowest_served,
            fewest_running,
        }
    }
}

impl Window {
    pub(super) fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.ended += other.ended;
        self.abandoned += other.abandoned;
        self.total += other.total;
        self.squares += other.squares;
        self.stalled += other.stalled;
        self.quickest = self.quickest.min(other.quickest);
        self.slowest_served = self.slowest_served.max(other.slowest_served);
        self.fewest_running = self.fewest_running.min(other.fewest_running);
    }

    pub(super) fn served(&self) -> f64 {
        self.ended - self.abandoned
    }

    pub(super) fn abandoned_share(&self) -> f64 {
        self.abandoned / self.ended.max(1.0)
    }

    /// Calls served each second.
    pub(super) fn throughput(&self) -> f64 {
        self.served() / self.seconds
    }

    /// The share of calls that were abandoned while others were quick, as when one method hangs. A
    /// backlog that all calls wait behind is then not the cause.
    pub(super) fn hung_share(&self) -> f64 {
        let has_quick_calls = self.quickest * 2.0 * self.ended < self.total;
        if has_quick_calls { self.abandoned_share().min(0.7) } else { 0.0 }
    }

    /// The time spent for each call that did not hang.
    pub(super) fn latency(&self) -> f64 {
        self.total / (self.ended * (1.0 - self.hung_share())).max(1.0)
    }

    /// `latency`, less the wait for a thread. A busy thread takes its calls in batches, whose first are
    /// quick and whose last are slow. Their whole times would pass for those of mixed methods.
    pub(super) fn own_latency(&self) -> f64 {
        self.latency() * (1.0 - self.stalled / self.total.max(f64::MIN_POSITIVE)).max(0.0)
    }

    /// The part of the mean time that is neither a wait for a thread nor one common to all the calls.
    pub(super) fn spread(&self) -> f64 {
        ((self.total - self.stalled) / self.ended.max(1.0) - self.quickest).max(0.0)
    }

    /// The mean time of the calls that hold permits at any moment, among which slow ones weigh more.
    pub(super) fn turnover(&self) -> f64 {
        if self.total > 0.0 { self.squares / self.total } else { 0.0 }
    }

    /// Whether `latency` is known to about an eighth, given how much the calls' times vary.
    pub(super) fn is_precise(&self) -> bool {
        let squared_variation =
            self.turnover() * self.ended / self.total.max(f64::MIN_POSITIVE) - 1.0;
        self.ended >= (64.0 * squared_variation).max(10.0)
    }

    /// The running calls that those which ended do not account for, by Little's law: uploads and long
    /// polls that have yet to send headers. A small number is taken for noise.
    pub(super) fn idle(&self) -> f64 {
        let idle = self.fewest_running - self.total / self.seconds;
        if idle > self.fewest_running / 2.0 { idle } else { 0.0 }
    }
}

/// What has been learnt of the handlers.
#[derive(Default)]
pub(super) struct Estimate {
    /// A call's mean time when it waits behind no other.
    pub(super) baseline: f64,
    pub(super) throughput: f64,
    pub(super) turnover: f64,
    pub(super) idle: f64,
}

impl Estimate {
    pub(super) fn set_baseline(&mut self, seconds: f64) {
        self.baseline = seconds.max(SHORTEST_BASELINE);
    }

    /// How long a queue may grow and still be taken for a burst.
    pub(super) fn patience(&self) -> f64 {
        // Idle calls may yet turn out to be slow ones.
        (2.0 * self.turnover).max(if self.idle > 0.0 { 4.0 } else { 1.5 })
    }

    /// `factor` times the calls that the handlers can work on at once, by Little's law.
    pub(super) fn limit(&self, factor: f64) -> u32 {
        let working = (factor * self.throughput * self.baseline).max(factor);
        (self.idle + working).round().clamp(1.0, 1e9) as u32
    }
}
