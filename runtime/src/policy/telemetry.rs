//! How much telemetry a generation asks for.

use super::Policy;
use crate::error::{Error, require};

/// How much telemetry calls give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TelemetryLevel {
    /// None, which costs nothing.
    Off,
    /// A `tracing` span for each call and each attempt.
    Spans,
    /// The spans, and metrics on the meter of the builder's [`Telemetry`](crate::Telemetry).
    Metrics,
}

impl Policy {
    /// For a channel, server or layer that has no meter.
    pub(crate) fn refuse_metrics(&self) -> Result<(), Error> {
        let check = |level| {
            let allowed = "\"off\" or \"spans\" unless the builder has a `Telemetry` with metrics";
            require(level != Some(TelemetryLevel::Metrics), "telemetry", allowed, "metrics")
        };
        check(self.telemetry)?;
        self.methods
            .iter()
            .try_for_each(|(pattern, rule)| check(rule.telemetry).map_err(|it| it.in_rule(pattern)))
    }
}
