//! Keeps the limit at twice what the handlers can work on at once, while overload lasts.
//!
//! That number is throughput times the baseline. Throughput is measured all the time. The baseline can
//! only be measured with no backlog, so now and then a *probe* lowers the limit to a little under the
//! number, as BBR's ProbeRTT does. Lasting load therefore cannot raise the baseline, and a baseline
//! that was too low does not last. A probe comes only while calls are being refused anyway.

use std::mem;

use super::pressure::Pressure;
use super::window::{Estimate, Window};

/// The limit, as a multiple of what the handlers can work on at once.
const BURST_HEADROOM: f64 = 4.0;
const MOST_HEADROOM: f64 = 2.0;
const LEAST_HEADROOM: f64 = 1.3;
const PROBE: f64 = 0.75;
const DEEPER_PROBE: f64 = 0.6;

const WINDOWS_BETWEEN_PROBES: u32 = 32;

pub(super) struct Search {
    limit: u32,
    phase: Phase,
    window: Window,
    probe: Option<f64>,
    windows_to_probe: u32,
    /// The highest throughput since the last probe.
    best: f64,
    is_shedding: bool,
    /// From 1 down towards 0 as callers give up, since then they cannot afford the usual waits.
    slack: f64,
    /// The share of calls that were abandoned in the last probe, and so not because of a backlog.
    abandoned_anyway: f64,
}

/// A change of the limit shows in the calls' times only once earlier calls have gone.
#[derive(Clone, Copy)]
enum Phase {
    /// More calls run than the limit allows. If few end in this many seconds, the rest are idle.
    Draining(f64),
    Settling,
    Measuring,
}

impl Phase {
    fn draining(estimate: &Estimate) -> Self {
        let a_dozen_calls = (12.0 / estimate.throughput).min(1.0);
        Self::Draining(a_dozen_calls.max(estimate.baseline).max(estimate.turnover).max(0.05))
    }
}

impl Search {
    pub(super) fn new(estimate: &Estimate) -> Self {
        Self {
            limit: estimate.limit(BURST_HEADROOM),
            phase: Phase::draining(estimate),
            window: Window::default(),
            probe: None,
            // The first baseline may be from before the handlers changed, or from a cold start.
            windows_to_probe: 3,
            best: 0.0,
            is_shedding: false,
            slack: 1.0,
            abandoned_anyway: 0.0,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn slack(&self) -> f64 {
        self.slack
    }

    pub(super) fn follow(
        &mut self,
        tick: &Window,
        running: u32,
        pressure: &Pressure,
        estimate: &mut Estimate,
    ) {
        if self.is_shedding != pressure.is_shedding() {
            (self.is_shedding, self.probe) = (pressure.is_shedding(), None);
            self.limit = estimate.limit(self.factor());
            return self.begin(Phase::draining(estimate));
        }
        self.window.add(tick);
        let window = self.window;
        let turnover = estimate.turnover.max(window.turnover());
        let is_overdue = window.seconds >= (2.0 * turnover).max(0.6);
        match self.phase {
            Phase::Draining(_) if running <= self.limit => self.begin(Phase::Settling),
            Phase::Draining(patience) if window.seconds >= patience => {
                if window.ended < estimate.throughput * window.seconds / 4.0 {
                    estimate.idle = f64::from(running);
                    self.limit = estimate.limit(self.factor());
                }
                self.begin(self.phase);
            }
            Phase::Settling => {
                let has_turned_over = window.ended >= f64::from(self.limit) - estimate.idle;
                if is_overdue || has_turned_over && window.seconds >= estimate.turnover {
                    self.begin(Phase::Measuring);
                }
            }
            Phase::Measuring => {
                if is_overdue || window.is_precise() && window.seconds >= turnover.max(0.1) {
                    self.revise(pressure, estimate);
                }
            }
            Phase::Draining(_) => {}
        }
    }

    fn begin(&mut self, phase: Phase) {
        (self.phase, self.window) = (phase, Window::default());
    }

    fn factor(&self) -> f64 {
        let headroom = LEAST_HEADROOM + (MOST_HEADROOM - LEAST_HEADROOM) * self.slack;
        if self.is_shedding { self.probe.unwrap_or(headroom) } else { BURST_HEADROOM }
    }

    fn revise(&mut self, pressure: &Pressure, estimate: &mut Estimate) {
        let window = mem::take(&mut self.window);
        if window.ended > 0.0 {
            estimate.turnover = window.turnover();
        }
        if !self.is_shedding {
            // In a burst a limit that is too low does harm, and one that is too high does little.
            estimate.throughput = estimate.throughput.max(window.throughput());
            estimate.idle = estimate.idle.max(window.idle());
            if window.quickest < estimate.baseline {
                estimate.set_baseline(estimate.baseline.max(window.spread()));
            }
            self.limit = self.limit.max(estimate.limit(self.factor()));
            return;
        }
        estimate.idle = window.idle();
        if self.probe.is_some() {
            self.end_probe(&window, estimate);
        } else if pressure.has_lasted(window.seconds) {
            self.measure(&window, estimate);
        }
        let limit = estimate.limit(self.factor());
        let earlier = mem::replace(&mut self.limit, limit);
        if self.probe.is_some()
            || f64::from(limit.abs_diff(earlier)) > (f64::from(earlier) - estimate.idle) / 4.0
        {
            self.begin(Phase::draining(estimate));
        }
    }

    fn measure(&mut self, window: &Window, estimate: &mut Estimate) {
        let (earlier, latest) = (estimate.throughput, window.throughput());
        let is_wasteful = window.abandoned_share() > 1.3 * self.abandoned_anyway + 0.05;
        let is_slow = window.latency() > 1.6 * self.factor() * estimate.baseline;
        let has_backlog = is_wasteful || window.latency() > 1.2 * estimate.baseline;
        estimate.throughput = if is_slow {
            latest.max(earlier * window.abandoned_share() / 3.0)
        } else if has_backlog {
            latest.midpoint(earlier)
        } else {
            // The limit held throughput back, so the capacity is more than was seen.
            latest.max(1.25 * earlier)
        };
        self.best = self.best.max(estimate.throughput);
        // Either the capacity has fallen, or the handlers have slowed. Only a probe can tell.
        let has_slowed = is_slow || estimate.throughput < 0.6 * self.best;
        self.slack = if is_wasteful { self.slack / 2.0 } else { (self.slack + 0.03).min(1.0) };
        self.windows_to_probe = self.windows_to_probe.saturating_sub(1);
        self.probe = (has_slowed || self.windows_to_probe == 0).then_some(PROBE);
    }

    fn end_probe(&mut self, window: &Window, estimate: &mut Estimate) {
        let (earlier, latest) = (estimate.baseline, window.latency());
        if window.abandoned_share() > window.hung_share() + 0.25 {
            // Deadlines cut these times short, so they say only that there was a backlog still.
            estimate.throughput /= 2.0;
            return;
        }
        if window.ended > 0.0 {
            let noise = if window.is_precise() { 0.8..1.25 } else { 0.55..1.5 };
            let is_noise = noise.contains(&(latest / earlier));
            estimate.set_baseline(if is_noise { earlier.midpoint(latest) } else { latest });
        }
        // If times fell as far as the limit did, there may be a backlog even now.
        let factor = self.factor();
        self.probe = (estimate.baseline < (factor + 0.03) * earlier).then_some(DEEPER_PROBE);
        // A probe that met a fall in capacity gives too high a baseline, so a rise is checked soon.
        let has_risen = estimate.baseline > 1.5 * earlier;
        self.windows_to_probe = WINDOWS_BETWEEN_PROBES / if has_risen { 4 } else { 1 };
        estimate.throughput = estimate.throughput.max(window.throughput());
        (self.best, self.abandoned_anyway) = (0.0, window.hung_share());
    }
}
