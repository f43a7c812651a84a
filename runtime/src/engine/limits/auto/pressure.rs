//! Tells a burst from lasting overload by how the queue behaves, as CoDel does, and sizes the queue.
//!
//! A burst is all kept, and waits here no longer than it would in the handlers. Once the queue has
//! stood too long for that, it is made short, so that the calls which are served are served in time.

use std::mem;

use super::window::{Estimate, Window};

/// The least room in the queue during a burst.
pub(super) const ROOMY_QUEUE: u32 = 1024;
/// Under lasting overload the queue has room for this many seconds of calls, at most.
const SHORT_WAIT: f64 = 0.05;
/// A spell of waiting, or of not waiting, that is shorter than this is chance.
const MOMENT: f64 = 0.25;

pub(super) struct Load {
    pub(super) running: u32,
    pub(super) waiting: usize,
    /// The queue has turned a call away since the last tick.
    pub(super) has_overflowed: bool,
}

#[derive(Default)]
pub(super) struct Pressure {
    /// How long calls have been waiting without a break, and the most that were open meanwhile.
    busy_for: f64,
    peak: f64,
    /// How long it is since the queue last stood or overflowed.
    calm_for: f64,
    /// How long under half of the permits have been in use.
    light_for: f64,
    recent: Window,
    /// Many of the latest calls were abandoned, and a backlog is the likely cause.
    is_too_late: bool,
    is_shedding: bool,
}

impl Pressure {
    pub(super) fn follow(&mut self, tick: &Window, load: &Load, limit: u32, estimate: &Estimate) {
        let open = f64::from(load.running) + load.waiting as f64;
        (self.busy_for, self.peak) = if open > f64::from(limit) {
            // A long tick is a lull, which tells nothing of how long calls have waited.
            (self.busy_for + tick.seconds.min(MOMENT), self.peak.max(open))
        } else {
            (0.0, 0.0)
        };
        self.recent.add(tick);
        if self.recent.ended >= 10.0 || self.recent.seconds >= estimate.patience() {
            let recent = mem::take(&mut self.recent);
            let has_backlog = self.busy_for >= MOMENT || recent.quickest > estimate.baseline;
            self.is_too_late = has_backlog && recent.abandoned_share() > 0.25;
        }
        let is_failing = load.has_overflowed || self.is_too_late;
        let is_calm = !is_failing && self.busy_for < MOMENT;
        let is_light = is_calm && open - estimate.idle < (f64::from(limit) - estimate.idle) / 2.0;
        self.calm_for = if is_calm { self.calm_for + tick.seconds } else { 0.0 };
        self.light_for = if is_light { self.light_for + tick.seconds } else { 0.0 };

        // A queue that is shrinking may yet drain.
        let patience = estimate.patience() * if open < self.peak { 3.0 } else { 1.0 };
        self.is_shedding |= is_failing || self.busy_for >= patience;
        self.is_shedding &= self.light_for < MOMENT.max(estimate.turnover);
    }

    pub(super) fn is_shedding(&self) -> bool {
        self.is_shedding
    }

    /// Whether the limit has been the bottleneck for the last `seconds`.
    pub(super) fn has_lasted(&self, seconds: f64) -> bool {
        self.busy_for >= seconds.min(MOMENT) || self.is_shedding && self.calm_for < seconds / 2.0
    }

    pub(super) fn has_passed(&self, estimate: &Estimate) -> bool {
        self.calm_for >= estimate.patience() && self.busy_for == 0.0
    }

    /// `slack` is the fraction of the usual wait that callers can afford.
    pub(super) fn queue(&self, slack: f64, estimate: &Estimate) -> u32 {
        let calls = |seconds: f64| (estimate.throughput * seconds) as u32;
        if self.is_shedding {
            calls(SHORT_WAIT * slack).max(2)
        } else {
            calls(2.0 * estimate.patience()).max(ROOMY_QUEUE)
        }
    }
}
