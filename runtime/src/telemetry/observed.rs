//! Retune's own metrics. They read what an engine counts anyway, when the meter collects, so calls
//! pay nothing for them.

use std::sync::{Arc, Weak};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use crate::engine::Engine;
use crate::engine::limits::report::{KeyReport, LimitReport};
use crate::interceptor::Side;
use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{Mutex, lock};

/// Records a value, with any labels beyond its engine's.
type Record<'a> = &'a dyn Fn(u64, &[KeyValue]);

struct Metric {
    name: &'static str,
    unit: &'static str,
    description: &'static str,
    read: fn(&Engine, Record<'_>),
}

const GAUGES: &[Metric] = &[
    Metric {
        name: "retune.generation",
        unit: "{generation}",
        description: "The current generation's number.",
        read: |engine, record| {
            let report = engine.report();
            let label = report.label.map(|label| KeyValue::new("retune.label", label));
            record(report.generation, label.as_slice());
        },
    },
    Metric {
        name: "retune.rollout.calls",
        unit: "{call}",
        description: "The figures of the running rollout, or else those behind the last verdict.",
        read: super::rollout::read_figures,
    },
    Metric {
        name: "retune.sources.stale",
        unit: "{source}",
        description: "Sources whose latest document was rejected.",
        read: |engine, record| record(engine.shared.sources.stale(), &[]),
    },
    Metric {
        name: "retune.sources.unreachable",
        unit: "{source}",
        description: "Sources that cannot be read.",
        read: |engine, record| record(engine.shared.sources.unreachable(), &[]),
    },
    Metric {
        name: "retune.limit.concurrency",
        unit: "{call}",
        description: "How many calls may run at once. `auto` has no value without overload.",
        read: |engine, record| by_scope(engine, record, |it| it.concurrency.map(u64::from)),
    },
    Metric {
        name: "retune.limit.running",
        unit: "{call}",
        description: "Calls that count against a concurrency limit.",
        read: |engine, record| by_scope(engine, record, |it| Some(it.running.into())),
    },
    Metric {
        name: "retune.limit.waiting",
        unit: "{call}",
        description: "Calls in a limit's queue.",
        read: |engine, record| by_scope(engine, record, |it| Some(it.waiting as u64)),
    },
    Metric {
        name: "retune.limit.key.open",
        unit: "{call}",
        description: "Calls of one of the busiest keys that run or wait.",
        read: |engine, record| by_key(engine, record, |it| it.open.into()),
    },
];

const COUNTERS: &[Metric] = &[
    Metric {
        name: "retune.rollouts",
        unit: "{rollout}",
        description: "Rollouts that have ended.",
        read: |engine, record| {
            for (verdict, count) in engine.verdicts() {
                record(count, &[KeyValue::new("retune.verdict", verdict)]);
            }
        },
    },
    Metric {
        name: "retune.documents.rejected",
        unit: "{document}",
        description: "Documents that a source read and did not apply.",
        read: |engine, record| record(engine.shared.sources.rejected_documents(), &[]),
    },
    Metric {
        name: "retune.server.calls.refused",
        unit: "{call}",
        description: "Calls that a limit refused.",
        read: |engine, record| refusals(engine, record, Side::Server),
    },
    Metric {
        name: "retune.client.calls.refused",
        unit: "{call}",
        description: "Calls that the client's own limit refused.",
        read: |engine, record| refusals(engine, record, Side::Client),
    },
    Metric {
        name: "retune.limit.key.calls",
        unit: "{call}",
        description: "Calls of one of the busiest keys.",
        read: |engine, record| by_key(engine, record, |it| it.calls),
    },
    Metric {
        name: "retune.limit.key.refused",
        unit: "{call}",
        description: "Refused calls of one of the busiest keys.",
        read: |engine, record| by_key(engine, record, |it| it.refused),
    },
    Metric {
        name: "retune.client.retries.lost",
        unit: "{call}",
        description: "Calls that were not sent again because a replay cap kept them from being held.",
        read: |engine, record| {
            if engine.shared.side == Side::Client {
                record(engine.shared.carrier.replay.lost(), &[]);
            }
        },
    },
];

fn refusals(engine: &Engine, record: Record<'_>, side: Side) {
    if engine.shared.side == side {
        for (scope, refused) in engine.refusals() {
            record(refused, &[KeyValue::new("retune.scope", scope)]);
        }
    }
}

fn by_scope(engine: &Engine, record: Record<'_>, value: fn(&LimitReport) -> Option<u64>) {
    for limit in engine.limits() {
        if let Some(value) = value(&limit) {
            record(value, &[KeyValue::new("retune.scope", limit.scope)]);
        }
    }
}

/// Callers choose the keys, so only the busiest few get a series.
fn by_key(engine: &Engine, record: Record<'_>, value: fn(&KeyReport) -> u64) {
    for limit in engine.limits() {
        let keys = limit.busiest_keys.iter().filter_map(|it| Some((it.key.clone()?, value(it))));
        for (key, value) in keys.take(10) {
            let scope = KeyValue::new("retune.scope", limit.scope.clone());
            record(value, &[scope, KeyValue::new("retune.key", key)]);
        }
    }
}

/// The engines that report to one meter. A meter never forgets a callback, so they share one for
/// each metric, and are held weakly.
#[derive(Debug, Default)]
pub(super) struct Observed(Mutex<Vec<Member>>);

#[derive(Clone, Debug)]
struct Member {
    engine: Weak<Engine>,
    labels: Arc<[KeyValue]>,
}

impl Observed {
    pub(super) fn new(meter: &Meter) -> Arc<Self> {
        let observed = Arc::new(Self::default());
        let callback = |read| {
            let observed = Arc::clone(&observed);
            move |instrument: &dyn AsyncInstrument<u64>| observed.collect(read, instrument)
        };
        for &Metric { name, unit, description, read } in GAUGES {
            let gauge = meter.u64_observable_gauge(name).with_unit(unit);
            gauge.with_description(description).with_callback(callback(read)).build();
        }
        for &Metric { name, unit, description, read } in COUNTERS {
            let counter = meter.u64_observable_counter(name).with_unit(unit);
            counter.with_description(description).with_callback(callback(read)).build();
        }
        observed
    }

    pub(super) fn add(&self, engine: &Arc<Engine>) {
        // Two engines with the same labels would overwrite each other's values.
        static BUILT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: the numbers need only differ.
        let instance = BUILT.fetch_add(1, Ordering::Relaxed) + 1;
        let mut labels = vec![
            KeyValue::new("retune.side", engine.shared.side.name()),
            KeyValue::new("retune.instance", instance.to_string()),
        ];
        if engine.shared.side == Side::Client {
            labels.push(KeyValue::new("grpc.target", Arc::clone(&engine.shared.carrier.target)));
        }
        let mut members = lock(&self.0);
        // Sweeping only a full list keeps this cost the same however many there are.
        if members.len() == members.capacity() {
            members.retain(|member| member.engine.strong_count() > 0);
            let living = members.len();
            members.reserve(living);
        }
        members.push(Member { engine: Arc::downgrade(engine), labels: labels.into() });
    }

    fn collect(&self, read: fn(&Engine, Record<'_>), instrument: &dyn AsyncInstrument<u64>) {
        // A copy, since letting go of an engine may drop its interceptors.
        let members = lock(&self.0).clone();
        for Member { engine, labels } in members {
            if let Some(engine) = engine.upgrade() {
                read(&engine, &|value, own| instrument.observe(value, &[&labels, own].concat()));
            }
        }
    }
}
