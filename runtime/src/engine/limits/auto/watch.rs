//! Tells overload from mere slowness, while there is no limit.
//!
//! Overload is a backlog that grows: the calls' times rise again and again, and no more of them end.
//! A dependency that slows down, or a slow method that comes into use, raises the times only once.

use std::mem;

use super::window::{Estimate, Window};

/// A time has risen when it is this many times what it was.
const RISE: f64 = 1.3;
/// Throughput that grows by this much shows that there was capacity to spare.
const GROWTH: f64 = 1.5;

#[derive(Default)]
pub(super) struct Watch {
    short: Window,
    long: Window,
    /// A backlog that every call waits behind shows in the quickest, however the methods are mixed.
    quickest: Climb,
    /// One that some calls bypass shows only in the mean, which needs more calls.
    mean: Climb,
    /// The slowest call that has been served since all was last well, if it ever was.
    slowest_served: Option<f64>,
}

impl Watch {
    /// Keeps `estimate` up to date until it sees overload.
    pub(super) fn sees_overload(&mut self, tick: &Window, estimate: &mut Estimate) -> bool {
        self.short.add(tick);
        self.long.add(tick);
        self.slowest_served = self.slowest_served.map(|it| it.max(tick.slowest_served));
        let Some(backlog) = self.check_short(estimate).or_else(|| self.check_long(tick, estimate))
        else {
            return false;
        };
        // Deadlines can hide the capacity, and so can a backlog that is younger than the slow calls.
        if backlog.seconds > estimate.turnover {
            estimate.throughput = estimate.throughput.min(2.0 * backlog.ended / backlog.seconds);
        }
        estimate.throughput = estimate.throughput.max(backlog.throughput());
        true
    }

    fn check_short(&mut self, estimate: &mut Estimate) -> Option<Window> {
        let window = (self.short.ended >= 8.0).then(|| mem::take(&mut self.short))?;
        if estimate.baseline == 0.0 {
            estimate.set_baseline(window.own_latency());
            estimate.turnover = window.turnover();
        }
        self.quickest.follow(window.quickest, &window, estimate.baseline, 1.0);
        let Climb { rises, since_first, .. } = self.quickest;
        // Calls that are running cannot be taken back, so a flood is met a rise sooner.
        let backlog = (window.fewest_running - estimate.idle) / since_first.throughput();
        let is_flood = backlog > estimate.patience().max(10.0 * estimate.baseline);
        if rises < if is_flood { 2 } else { 3 } {
            return None;
        }
        // A cold start has seen only the quickest calls end.
        estimate.set_baseline(estimate.baseline.max(window.spread()));
        Some(since_first)
    }

    fn check_long(&mut self, tick: &Window, estimate: &mut Estimate) -> Option<Window> {
        let window = Some(self.long).filter(|it| it.seconds >= 0.5 && it.ended >= 20.0)?;
        // Deadlines keep times from rising, so there the backlog shows as wasted work.
        let tolerance = if window.quickest > 2.0 * estimate.baseline { 0.05 } else { 0.35 };
        if window.abandoned_share() > tolerance
            && window.total > 2.0 * estimate.baseline * window.served()
            && !self.only_hangs(&window)
        {
            return Some(window);
        }
        if !window.is_precise() && window.seconds < 10.0 {
            return None;
        }
        self.long = Window::default();
        // Calls that pile up have yet to show how they will end.
        let is_steady = tick.fewest_running <= 2.0 * window.total / window.seconds + 2.0;
        if is_steady && window.abandoned_share() < 0.05 {
            self.slowest_served = Some(window.slowest_served);
        }
        self.mean.follow(window.latency(), &window, estimate.baseline, 5.0);
        if self.mean.rises == 0 && self.quickest.rises == 0 && window.abandoned_share() <= 0.5 {
            estimate.set_baseline(estimate.baseline.midpoint(window.own_latency()));
            estimate.throughput = window.throughput();
            (estimate.turnover, estimate.idle) = (window.turnover(), window.idle());
        }
        (self.mean.rises >= 4).then_some(self.mean.since_first)
    }

    /// Whether the abandoned calls hung, as on a dependency that has died. A backlog that grows until
    /// calls run out of time first serves some of them only just in time.
    fn only_hangs(&self, window: &Window) -> bool {
        self.slowest_served.is_some_and(|slowest| {
            let least_abandoned_time = window.total - window.served() * slowest;
            least_abandoned_time > 2.0 * slowest * window.abandoned
        })
    }
}

/// A run of rises in some measure of the calls' times.
#[derive(Default)]
struct Climb {
    rises: u32,
    /// The measure at the last rise, or where it has since settled.
    level: f64,
    steady_for: f64,
    since_first: Window,
}

impl Climb {
    /// The run ends if the measure falls back, or stays level for `patience` seconds.
    fn follow(&mut self, measure: f64, window: &Window, baseline: f64, patience: f64) {
        let earlier = self.since_first;
        let has_grown =
            earlier.ended >= 30.0 && window.throughput() > GROWTH * earlier.throughput();
        if self.rises > 0 {
            self.since_first.add(window);
        }
        self.steady_for += window.seconds;
        if measure > RISE * self.level.max(baseline) {
            (self.rises, self.level, self.steady_for) =
                (self.rises + u32::from(!has_grown), measure, 0.0);
        } else if measure < self.level / RISE || self.steady_for > patience.max(2.0 * measure) {
            *self = Self { level: measure, ..Self::default() };
        }
    }
}
