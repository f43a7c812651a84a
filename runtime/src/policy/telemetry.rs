//! How much telemetry a generation asks for.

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
