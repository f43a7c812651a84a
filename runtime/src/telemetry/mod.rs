//! Spans and metrics, all drawn from a call's one capture.

mod call;
#[cfg(feature = "opentelemetry")]
mod metrics;
#[cfg(feature = "opentelemetry")]
mod observed;
#[cfg(feature = "opentelemetry")]
mod propagation;
#[cfg(feature = "opentelemetry")]
mod rollout;

use std::sync::Arc;

pub(crate) use self::call::{CallTelemetry, TraceScope};
use crate::engine::Engine;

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
    instruments: Option<Arc<metrics::Instruments>>,
    #[cfg(feature = "opentelemetry")]
    observed: Option<Arc<observed::Observed>>,
}

impl Telemetry {
    /// Spans only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also records metrics on `meter`: those of gRFC A66 and A96 for calls, attempts and retries,
    /// and Retune's own for generations, sources and limits.
    ///
    /// It adds callbacks that the meter keeps for good, so call it once and clone the result.
    #[cfg(feature = "opentelemetry")]
    #[must_use]
    pub fn metrics(mut self, meter: &opentelemetry::metrics::Meter) -> Self {
        self.instruments = Some(metrics::Instruments::new(meter).into());
        self.observed = Some(observed::Observed::new(meter));
        self
    }

    pub(crate) fn has_meter(&self) -> bool {
        #[cfg(feature = "opentelemetry")]
        return self.instruments.is_some();
        #[cfg(not(feature = "opentelemetry"))]
        false
    }

    /// Reports on `engine` for as long as that lives, if metrics are on.
    #[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
    pub(crate) fn observe(&self, engine: &Arc<Engine>) {
        #[cfg(feature = "opentelemetry")]
        self.observed.iter().for_each(|observed| observed.add(engine));
    }
}
