//! Spans and metrics, all drawn from a call's one capture.

#[cfg(feature = "opentelemetry")]
mod metrics;
mod probe;
#[cfg(feature = "opentelemetry")]
mod propagation;

pub(crate) use self::probe::{Probe, Surroundings};

/// Turns on a `tracing` span for each call and each attempt. Give it to a builder; without it,
/// calls pay nothing for telemetry.
///
/// With the `opentelemetry` feature, the spans also send and continue W3C trace context.
///
/// ```
/// use retune::{Channel, Telemetry};
///
/// let channel = Channel::builder("http://127.0.0.1:50051").telemetry(Telemetry::new()).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Telemetry {
    #[cfg(feature = "opentelemetry")]
    instruments: Option<std::sync::Arc<metrics::Instruments>>,
}

impl Telemetry {
    /// Spans only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also records the call, attempt and retry metrics of gRFC A66 and A96 on `meter`.
    #[cfg(feature = "opentelemetry")]
    #[must_use]
    pub fn metrics(mut self, meter: &opentelemetry::metrics::Meter) -> Self {
        self.instruments = Some(metrics::Instruments::new(meter).into());
        self
    }
}
