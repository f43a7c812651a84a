//! Keeps the limit at twice what the handlers can work on at once, while overload lasts.
//!
//! That number is throughput times the baseline. Throughput is measured all the time. The baseline can
//! only be measured with no backlog, so now and then a *probe* lowers the limit to a little under the
//! number, as BBR's ProbeRTT does. Lasting load therefore cannot raise the baseline, and a baseline
//! that was too low does not last.

use std::mem;

use super::window::{Estimate, Window};

const HEADROOM: f64 = 2.0;
const PROBE: f64 = 0.75;
const WINDOWS_BETWEEN_PROBES: u32 = 24;
/// The least room in the queue, until it has stood for too long to be a burst.
pub(super) const ROOMY_QUEUE: u32 = 256;
/// After that, the queue has room for this many seconds of calls, at most.
const SHORT_WAIT: f64 = 0.05;

pub(super) struct Load {
    pub(super) running: u32,
    pub(super) has_waiters: bool,
    /// The queue has turned a call away since the last tick.
    pub(super) has_overflowed: bool,
}

pub(super) struct Search {
    limit: u32,
    phase: Phase,
    window: Window,
    is_probing: bool,
    windows_since_probe: u32,
    /// How long calls have been waiting without a break, and how long that has not been so.
    busy_for: f64,
    calm_for: f64,
    is_shedding: bool,
    wait: f64,
}

/// A change of the limit shows in the calls' times only once earlier calls have gone.
#[derive(Clone, Copy)]
enum Phase {
    /// More calls run than the limit allows. If few end in this many seconds, the rest are idle.
    Draining(f64),
    Settling,
    Measuring,
}

impl Search {
    pub(super) fn new(estimate: &Estimate) -> Self {
        let patience = (12.0 / estimate.throughput).min(1.0).max(estimate.baseline).max(0.05);
        Self {
            limit: estimate.limit(HEADROOM),
            phase: Phase::Draining(patience),
            window: Window::default(),
            is_probing: false,
            // The first baseline may be from before the handlers changed, or from a cold start.
            windows_since_probe: WINDOWS_BETWEEN_PROBES - 6,
            busy_for: 0.0,
            calm_for: 0.0,
            is_shedding: false,
            wait: SHORT_WAIT,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn queue(&self, estimate: &Estimate) -> u32 {
        let calls = |seconds: f64| (estimate.throughput * seconds) as u32;
        if self.is_shedding {
            calls(self.wait).max(2)
        } else {
            calls(2.0 * patience(estimate)).max(ROOMY_QUEUE)
        }
    }

    pub(super) fn is_over(&self, estimate: &Estimate) -> bool {
        self.calm_for >= patience(estimate) && self.busy_for == 0.0
    }

    pub(super) fn follow(&mut self, tick: &Window, load: Load, estimate: &mut Estimate) {
        let is_busy = load.has_waiters || load.running > self.limit;
        // A long tick is a lull, which tells nothing of how long calls have waited.
        self.busy_for = if is_busy { self.busy_for + tick.seconds.min(0.25) } else { 0.0 };
        let is_calm = !load.has_overflowed && self.busy_for < 0.25;
        self.calm_for = if is_calm { self.calm_for + tick.seconds } else { 0.0 };
        self.is_shedding |= load.has_overflowed || self.busy_for >= patience(estimate);

        self.window.add(tick);
        let window = self.window;
        let turnover = estimate.turnover.max(window.turnover());
        let is_overdue = window.seconds >= (2.0 * turnover).max(1.0);
        match self.phase {
            Phase::Draining(_) if load.running <= self.limit => self.begin(Phase::Settling),
            Phase::Draining(patience) if window.seconds >= patience => {
                if window.ended < estimate.throughput * window.seconds / 4.0 {
                    estimate.idle = f64::from(load.running);
                    self.limit = estimate.limit(if self.is_probing { PROBE } else { HEADROOM });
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
                    self.revise(estimate);
                }
            }
            Phase::Draining(_) => {}
        }
    }

    fn begin(&mut self, phase: Phase) {
        (self.phase, self.window) = (phase, Window::default());
    }

    fn revise(&mut self, estimate: &mut Estimate) {
        let window = mem::take(&mut self.window);
        let (latency, was_full) = (window.latency(), self.calm_for < window.seconds);
        estimate.idle = window.idle();
        if window.ended > 0.0 {
            estimate.turnover = window.turnover();
        }
        // Callers with short deadlines cannot afford the whole wait.
        let factor = if window.abandoned > window.ended / 20.0 { 0.5 } else { 1.25 };
        self.wait = (self.wait * factor).clamp(SHORT_WAIT / 32.0, SHORT_WAIT);

        if self.is_probing {
            estimate.throughput = estimate.throughput.max(window.throughput());
            let earlier = estimate.baseline;
            if window.served() > 0.0 {
                estimate.set_baseline(latency);
            }
            // If times fell with the limit, there may be a backlog even now.
            self.is_probing = estimate.baseline < 0.85 * earlier;
            self.windows_since_probe = 0;
        } else if was_full {
            estimate.throughput = window.throughput();
            self.windows_since_probe += 1;
            // Either the capacity has fallen, or the handlers have slowed. Only a probe can tell.
            let has_slowed = latency > 1.4 * HEADROOM * estimate.baseline;
            self.is_probing = has_slowed || self.windows_since_probe >= WINDOWS_BETWEEN_PROBES;
        } else {
            estimate.throughput = estimate.throughput.max(window.throughput());
        }

        let limit = estimate.limit(if self.is_probing { PROBE } else { HEADROOM });
        let earlier = mem::replace(&mut self.limit, limit);
        if self.is_probing || limit.abs_diff(earlier) > earlier / 4 {
            self.begin(Phase::Draining(patience(estimate)));
        }
    }
}

/// How long a queue may stand and still be taken for a burst.
fn patience(estimate: &Estimate) -> f64 {
    (2.0 * estimate.turnover).max(1.0)
}
