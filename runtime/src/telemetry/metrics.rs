//! The instruments of gRFC A66 and A96, with the names, units and buckets given there.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};
use tonic::Code;

use crate::interceptor::{Observers, ResponseHooks, Side};
use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{self, Instant, SyncRefCell};
use crate::wire::{Framing, status};

const SECONDS: &[f64] = &[
    0.0, 0.00001, 0.00005, 0.0001, 0.0003, 0.0006, 0.0008, 0.001, 0.002, 0.003, 0.004, 0.005,
    0.006, 0.008, 0.01, 0.013, 0.016, 0.02, 0.025, 0.03, 0.04, 0.05, 0.065, 0.08, 0.1, 0.13, 0.16,
    0.2, 0.25, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0,
];

/// The size buckets above zero, as powers of two.
const SIZE_EXPONENTS: [i32; 13] = [10, 11, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32];

#[derive(Debug)]
pub(super) struct Instruments {
    client_attempt: Traffic,
    server_call: Traffic,
    call_duration: Histogram<f64>,
    retries: Histogram<u64>,
    hedges: Histogram<u64>,
    transparent_retries: Histogram<u64>,
    retry_delay: Histogram<f64>,
}

/// The four instruments that a client's attempts and a server's calls both have.
#[derive(Debug)]
struct Traffic {
    started: Counter<u64>,
    duration: Histogram<f64>,
    sent: Histogram<u64>,
    received: Histogram<u64>,
}

impl Instruments {
    pub(super) fn new(meter: &Meter) -> Self {
        let seconds = |name: String| {
            meter.f64_histogram(name).with_unit("s").with_boundaries(SECONDS.to_vec()).build()
        };
        let count = |name: String, unit: &'static str, buckets: Vec<f64>| {
            meter.u64_histogram(name).with_unit(unit).with_boundaries(buckets).build()
        };
        let sizes = || [0.0].into_iter().chain(SIZE_EXPONENTS.map(|n| 2f64.powi(n))).collect();
        let traffic = |prefix: &str, unit: &'static str| Traffic {
            started: meter.u64_counter(format!("{prefix}.started")).with_unit(unit).build(),
            duration: seconds(format!("{prefix}.duration")),
            sent: count(format!("{prefix}.sent_total_compressed_message_size"), "By", sizes()),
            received: count(format!("{prefix}.rcvd_total_compressed_message_size"), "By", sizes()),
        };
        let call = |name| format!("grpc.client.call.{name}");
        Self {
            client_attempt: traffic("grpc.client.attempt", "{attempt}"),
            server_call: traffic("grpc.server.call", "{call}"),
            call_duration: seconds(call("duration")),
            retries: count(call("retries"), "{retry}", vec![1.0, 2.0, 3.0, 4.0, 5.0]),
            hedges: count(call("hedges"), "{hedge}", vec![1.0, 2.0, 3.0, 4.0, 5.0]),
            transparent_retries: count(
                call("transparent_retries"),
                "{transparent_retry}",
                vec![1.0, 2.0, 3.0, 4.0, 5.0, 10.0],
            ),
            retry_delay: seconds(call("retry_delay")),
        }
    }
}

impl Traffic {
    fn ended(&self, labels: &[KeyValue], took: Duration, sent: &Tally, received: &Tally) {
        self.duration.record(took.as_secs_f64(), labels);
        self.sent.record(sent.get(), labels);
        self.received.record(received.get(), labels);
    }
}

/// Payload bytes in one direction.
#[derive(Default)]
struct Tally(Arc<AtomicU64>);

// Relaxed, both: a statistic that orders nothing.
impl Tally {
    fn attach(&self, observers: &mut Observers) {
        let (total, mut framing) = (Arc::clone(&self.0), Framing::default());
        observers.push(move |frame, _| {
            _ = total.fetch_add(framing.feed(frame) as u64, Ordering::Relaxed)
        });
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Measures one call.
pub(super) struct CallMeter {
    instruments: Arc<Instruments>,
    side: Side,
    labels: Vec<KeyValue>,
    requests: Tally,
    responses: Tally,
    attempts: SyncRefCell<Attempts>,
}

#[derive(Default)]
struct Attempts {
    retries: u64,
    hedges: u64,
    resends: u32,
    /// Each one's number and start.
    running: Vec<(u32, Instant)>,
    idle_since: Option<Instant>,
    idle: Duration,
}

impl CallMeter {
    pub(super) fn start(
        instruments: Arc<Instruments>,
        side: Side,
        method: &str,
        target: &Arc<str>,
    ) -> Self {
        let mut labels = vec![KeyValue::new("grpc.method", Arc::<str>::from(method))];
        match side {
            Side::Client => labels.push(KeyValue::new("grpc.target", Arc::clone(target))),
            Side::Server => instruments.server_call.started.add(1, &labels),
        }
        let (requests, responses, attempts) = Default::default();
        Self { instruments, side, labels, requests, responses, attempts }
    }

    pub(super) fn message_counters(&self) -> (Observers, ResponseHooks) {
        let (mut requests, mut responses) = (Observers::default(), ResponseHooks::default());
        self.requests.attach(&mut requests);
        self.responses.attach(&mut responses.observers);
        (requests, responses)
    }

    pub(super) fn attempt_started(&self, number: u32, is_hedge: bool) {
        self.instruments.client_attempt.started.add(1, &self.labels);
        self.end_delay();
        let mut attempts = self.attempts.borrow_mut();
        attempts.hedges += u64::from(is_hedge);
        attempts.retries += u64::from(number > 1 && !is_hedge);
        attempts.running.push((number, rt::now()));
    }

    pub(super) fn begin_delay(&self) {
        self.attempts.borrow_mut().idle_since = Some(rt::now());
    }

    /// The call has stopped waiting for its next attempt, if it was.
    pub(super) fn end_delay(&self) {
        let attempts = &mut *self.attempts.borrow_mut();
        attempts.idle += attempts.idle_since.take().map_or(Duration::ZERO, |it| rt::now() - it);
    }

    pub(super) fn resent(&self, times: u32) {
        let resends = &mut self.attempts.borrow_mut().resends;
        *resends = times.max(*resends);
    }

    pub(super) fn attempt_ended(&self, number: u32, code: Code) {
        let mut attempts = self.attempts.borrow_mut();
        for (_, since) in attempts.running.extract_if(.., |(running, _)| *running == number) {
            let traffic = &self.instruments.client_attempt;
            traffic.ended(
                &self.with_status(code),
                rt::now() - since,
                &self.requests,
                &self.responses,
            );
        }
    }

    pub(super) fn call_ended(&self, code: Code, elapsed: Duration) {
        let (instruments, labels) = (&self.instruments, self.with_status(code));
        if self.side == Side::Server {
            let traffic = &instruments.server_call;
            return traffic.ended(&labels, elapsed, &self.responses, &self.requests);
        }
        instruments.call_duration.record(elapsed.as_secs_f64(), &labels);
        let attempts = self.attempts.borrow_mut();
        instruments.retry_delay.record(attempts.idle.as_secs_f64(), &self.labels);
        // A96 leaves out the calls that had none.
        let counts = [
            (&instruments.retries, attempts.retries),
            (&instruments.hedges, attempts.hedges),
            (&instruments.transparent_retries, attempts.resends.into()),
        ];
        for (instrument, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            instrument.record(count, &self.labels);
        }
    }

    fn with_status(&self, code: Code) -> Vec<KeyValue> {
        [&self.labels[..], &[KeyValue::new("grpc.status", status::name(code))]].concat()
    }
}
