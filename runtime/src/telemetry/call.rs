//! One call's spans and metrics.

use http::{HeaderMap, Request};
use tonic::Code;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::Telemetry;
#[cfg(feature = "opentelemetry")]
use super::{metrics::CallMeter, propagation};
use crate::engine::{CallRecord, Ticket};
use crate::interceptor::{Observers, ResponseHooks, Side};
use crate::rt::SyncRefCell;
use crate::wire::status;

pub(crate) struct CallTelemetry {
    trace_scope: TraceScope,
    generation: u64,
    /// The attempts that are running, by number.
    attempts: SyncRefCell<Vec<(u32, Span)>>,
    #[cfg(feature = "opentelemetry")]
    meter: Option<CallMeter>,
}

/// What a call's interceptors, handler and response stream run inside.
#[derive(Clone)]
pub(crate) struct TraceScope {
    span: Span,
    #[cfg(feature = "opentelemetry")]
    trace: Option<opentelemetry::Context>,
}

impl TraceScope {
    pub(crate) fn enter(&self) -> impl Sized {
        #[cfg(feature = "opentelemetry")]
        let trace = self.trace.clone().map(opentelemetry::Context::attach);
        #[cfg(not(feature = "opentelemetry"))]
        let trace = ();
        (self.span.enter(), trace)
    }
}

// Without the feature, only the spans are left to use these methods' arguments.
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
impl CallTelemetry {
    /// It gives spans, and also metrics if `metrics` has a meter.
    #[inline(never)]
    pub(crate) fn start<B>(
        metrics: Option<&Telemetry>,
        ticket: &Ticket,
        request: &Request<B>,
    ) -> Box<Self> {
        let (shared, generation) = (ticket.shared(), ticket.generation_number());
        let method = request.uri().path().trim_start_matches('/');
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
        let trace_scope = TraceScope {
            #[cfg(feature = "opentelemetry")]
            trace: match shared.side {
                Side::Server => propagation::continue_trace(&span, request.headers()),
                Side::Client => propagation::inherit_trace(&span),
            },
            span,
        };
        Box::new(Self {
            trace_scope,
            generation,
            attempts: SyncRefCell::default(),
            #[cfg(feature = "opentelemetry")]
            meter: metrics.and_then(|it| it.instruments.clone()).map(|instruments| {
                // Anyone can make up a path, and each label costs the metrics backend a series.
                let from_stub = request.extensions().get::<tonic::GrpcMethod<'static>>().is_some();
                let label =
                    if ticket.traits.shape.is_some() || from_stub { method } else { "other" };
                CallMeter::start(instruments, shared.side, label, &shared.carrier.target)
            }),
        })
    }

    pub(crate) fn trace_scope(&self) -> &TraceScope {
        &self.trace_scope
    }

    /// Hooks that measure the request and the response, if metrics are on.
    pub(crate) fn message_counters(&self) -> Option<(Observers, ResponseHooks)> {
        #[cfg(feature = "opentelemetry")]
        return self.meter.as_ref().map(CallMeter::message_counters);
        #[cfg(not(feature = "opentelemetry"))]
        None
    }

    pub(crate) fn attempt_started(&self, attempt: u32, is_hedge: bool, headers: &mut HeaderMap) {
        let span = info_span!(
            parent: &self.trace_scope.span,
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
            self.meter.iter().for_each(|meter| meter.attempt_started(attempt, is_hedge));
        }
        self.attempts.borrow_mut().push((attempt, span));
    }

    /// The transport has sent the request again this often, because no server had taken it.
    pub(crate) fn resent(&self, times: u32) {
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(|meter| meter.resent(times));
    }

    pub(crate) fn attempt_ended(&self, attempt: u32, code: Code) {
        self.end_attempts(code, |number| number == attempt);
    }

    /// No attempt is running, and another is to follow.
    pub(crate) fn backs_off(&self) {
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(CallMeter::begin_delay);
    }

    /// Ends every attempt that is still running. No other will follow.
    pub(crate) fn attempts_ended(&self, code: Code) {
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(CallMeter::end_delay);
        self.end_attempts(code, |_| true);
    }

    pub(crate) fn call_ended(&self, record: &CallRecord) {
        let (span, code) = (&self.trace_scope.span, record.code());
        let (queued, elapsed) = (record.queued(), record.elapsed());
        tracing::trace!(parent: span, ?queued, ?elapsed, endpoints = ?record.endpoints(), "a call ended");
        self.attempts_ended(code);
        record_status(span, code);
        #[cfg(feature = "opentelemetry")]
        self.meter.iter().for_each(|meter| meter.call_ended(code, elapsed));
    }

    fn end_attempts(&self, code: Code, which: impl Fn(u32) -> bool) {
        for (number, span) in
            self.attempts.borrow_mut().extract_if(.., |(number, _)| which(*number))
        {
            record_status(&span, code);
            #[cfg(feature = "opentelemetry")]
            self.meter.iter().for_each(|meter| meter.attempt_ended(number, code));
        }
    }
}

fn record_status(span: &Span, code: Code) {
    span.record("status", status::name(code));
    span.record("otel.status_code", if code == Code::Ok { "ok" } else { "error" });
}
