//! W3C trace context, carried in `traceparent` and `tracestate` metadata. It goes on even where a
//! filter hides Retune's own spans.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TraceId};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Makes the caller's span, if the request names one, the parent of `span`. If OpenTelemetry does
/// not see `span`, returns the caller's context to stand in for it.
pub(super) fn continue_trace(span: &Span, headers: &HeaderMap) -> Option<Context> {
    // The standard lets a sender split `tracestate` over several fields, with blanks between members.
    let fields = ["traceparent", "tracestate"].map(|name| {
        let values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        let members = values.flat_map(|value| value.split(',')).map(str::trim);
        (name.to_owned(), members.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(","))
    });
    let caller = TraceContextPropagator::new().extract(&HashMap::from(fields));
    if !caller.span().span_context().is_remote() {
        return None;
    }
    _ = span.set_parent(caller.clone());
    context_of(span).is_none().then_some(caller)
}

/// The context that a client's call began in, to stand in for `span` if OpenTelemetry does not see that.
pub(super) fn inherit_trace(span: &Span) -> Option<Context> {
    context_of(span).is_none().then(|| {
        // The current span is the closer of the two, unless it is around a whole server that has
        // since attached its caller's trace.
        let attached = Context::current();
        let trace = |context: &Context| context.span().span_context().trace_id();
        let is_closer =
            |span: &Context| [TraceId::INVALID, trace(span)].contains(&trace(&attached));
        context_of(&Span::current()).filter(is_closer).unwrap_or(attached)
    })
}

pub(super) fn send_context(attempt: &Span, headers: &mut HeaderMap) {
    let (context, mut fields) =
        (context_of(attempt).unwrap_or_else(Context::current), HashMap::new());
    TraceContextPropagator::new().inject_context(&context, &mut fields);
    for name in ["traceparent", "tracestate"] {
        if let Some(Ok(value)) =
            fields.remove(name).filter(|it| !it.is_empty()).map(HeaderValue::try_from)
        {
            headers.insert(HeaderName::from_static(name), value);
        }
    }
}

fn context_of(span: &Span) -> Option<Context> {
    Some(span.context()).filter(|context| context.span().span_context().is_valid())
}
