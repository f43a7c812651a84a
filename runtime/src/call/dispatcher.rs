//! What a client's and a server's calls have in common before their path is chosen.

use std::sync::Arc;

use http::Request;
use tonic::Status;

use super::ResponseFuture;
use crate::engine::{Engine, Ticket};
use crate::policy::TelemetryLevel;
use crate::rt::Semaphore;
use crate::telemetry::{CallTelemetry, Telemetry};
use crate::wire::timeout;

/// Starts the calls of one channel, server or layer.
pub(crate) struct Dispatcher {
    pub(crate) engine: Arc<Engine>,
    telemetry: Option<Telemetry>,
    /// A permit for each one-way call that may be outstanding, if there can be any.
    pub(super) one_way: Option<Arc<Semaphore>>,
}

impl Dispatcher {
    pub(crate) fn new(
        engine: Arc<Engine>,
        telemetry: Option<Telemetry>,
        one_way_calls: Option<usize>,
    ) -> Arc<Self> {
        let one_way_calls = one_way_calls.filter(|_| engine.shared.methods.has_one_way());
        let one_way = one_way_calls.map(|calls| Arc::new(Semaphore::new(calls)));
        Arc::new(Self { engine, telemetry, one_way })
    }

    /// Whether the empty policy would make the call direct and give it no deadline, whatever its
    /// method.
    #[inline]
    pub(super) fn is_plain<B>(&self, request: &Request<B>) -> bool {
        self.telemetry.is_none()
            && self.one_way.is_none()
            && timeout::find(request.headers()).is_none()
    }

    /// Gives the ticket its plan and its deadline. Fails if the request's `grpc-timeout` is malformed.
    #[inline]
    pub(super) fn plan<B>(
        &self,
        ticket: &mut Ticket,
        request: &Request<B>,
        is_plain: bool,
    ) -> Result<(), Status> {
        let own_timeout = if is_plain { None } else { timeout::find(request.headers()) };
        let planned = ticket.choose_plan(request.uri().path(), own_timeout);
        if self.telemetry_level(ticket) != TelemetryLevel::Off {
            ticket.enable_record();
        }
        planned
    }

    #[inline]
    fn telemetry_level(&self, ticket: &Ticket) -> TelemetryLevel {
        match (ticket.plan().telemetry, &self.telemetry) {
            (Some(level), _) => level,
            (None, Some(_)) => TelemetryLevel::Metrics,
            (None, None) => TelemetryLevel::Off,
        }
    }

    #[inline]
    pub(super) fn start_telemetry<B>(
        &self,
        ticket: &Ticket,
        request: &Request<B>,
    ) -> Option<Box<CallTelemetry>> {
        let metrics = match self.telemetry_level(ticket) {
            TelemetryLevel::Off => return None,
            TelemetryLevel::Spans => None,
            TelemetryLevel::Metrics => self.telemetry.as_ref(),
        };
        Some(CallTelemetry::start(metrics, ticket, request))
    }

    /// Ends a call that will reach no interceptor and no carrier.
    #[cold]
    pub(super) fn refuse<B, F>(
        &self,
        ticket: Ticket,
        request: &Request<B>,
        status: Status,
    ) -> ResponseFuture<F> {
        ticket.note_refused();
        ticket.finish(|| status.code());
        if let Some(telemetry) = self.start_telemetry(&ticket, request) {
            telemetry.call_ended(&ticket.record());
        }
        ResponseFuture::failed(status)
    }
}
