//! Spans and metrics, all drawn from a call's one capture.

#[cfg(feature = "opentelemetry")]
mod metrics;
#[cfg(feature = "opentelemetry")]
mod propagation;

use std::sync::Mutex;

use http::HeaderMap;
use http::request::Parts;
use tonic::Code;
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::interceptor::hooks::Hooks;
use crate::methods::Traits;
use crate::policy::engine::Ticket;
use crate::policy::sealed::Side;
use crate::rt::lock;
use crate::wire::status;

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

/// One call's telemetry.
pub(crate) struct Probe {
    span: Span,
    generation: u64,
    attempt: Mutex<Option<Span>>,
    #[cfg(feature = "opentelemetry")]
    meter: Option<metrics::CallMeter>,
}

// Without the feature, only the spans are left to use these methods' arguments.
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
impl Probe {
    pub(crate) fn start(ticket: &Ticket, traits: Traits, request: &Parts) -> Option<Box<Self>> {
        let (shared, generation) = (ticket.shared(), ticket.number());
        let telemetry = shared.telemetry.as_ref()?;
        let method = request.uri.path().trim_start_matches('/');
        let span = info_span!(
            "grpc.call",
            side = shared.side.name(),
            method,
            generation,
            status = Empty,
            otel.name = method,
            // On a client, the attempts are what crosses the network.
            otel.kind = if shared.side == Side::Server { "server" } else { "internal" },
            otel.status_code = Empty,
        );
        #[cfg(feature = "opentelemetry")]
        if shared.side == Side::Server {
            propagation::continue_trace(&span, &request.headers);
        }
        Some(Box::new(Self {
            span,
            generation,
            attempt: Mutex::new(None),
            #[cfg(feature = "opentelemetry")]
            meter: telemetry.instruments.clone().map(|instruments| {
                // Anyone can make up a path, and each label costs the metrics backend a series.
                let from_stub = request.extensions.get::<tonic::GrpcMethod<'static>>().is_some();
                let label = if traits.shape.is_some() || from_stub { method } else { "other" };
                metrics::CallMeter::start(instruments, shared.side, label, &shared.target)
            }),
        }))
    }

    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    pub(crate) fn message_counters(&self) -> Hooks {
        #[cfg(feature = "opentelemetry")]
        if let Some(meter) = &self.meter {
            return meter.message_counters();
        }
        Hooks::default()
    }

    pub(crate) fn attempt_started(&self, attempt: u32, headers: &mut HeaderMap) {
        let span = info_span!(
            parent: &self.span,
            "grpc.attempt",
            attempt,
            generation = self.generation,
            status = Empty,
            otel.kind = "client",
            otel.status_code = Empty,
        );
        #[cfg(feature = "opentelemetry")]
        {
            propagation::send_context(&span, headers);
            self.meter.iter().for_each(metrics::CallMeter::attempt_started);
        }
        *lock(&self.attempt) = Some(span);
    }

    /// The transport sent the request again, because no server had taken it.
    pub(crate) fn resent(&self) {
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(metrics::CallMeter::resent);
    }

    /// Ends the running attempt, if there is one.
    pub(crate) fn attempt_ended(&self, code: Code) {
        let Some(span) = lock(&self.attempt).take() else { return };
        record_status(&span, code);
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(|meter| meter.attempt_ended(code));
    }

    pub(crate) fn call_ended(&self, code: Code) {
        self.attempt_ended(code);
        record_status(&self.span, code);
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(|meter| meter.call_ended(code));
    }
}

fn record_status(span: &Span, code: Code) {
    span.record("status", status::name(code));
    span.record("otel.status_code", if code == Code::Ok { "ok" } else { "error" });
}
