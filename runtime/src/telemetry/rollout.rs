//! A rollout's figures as a metric.

use opentelemetry::KeyValue;

use crate::engine::Engine;
use crate::engine::rollout::{Measure, RollbackReason, Verdict};

/// Records the good and the bad calls of each policy. After a rollback for a regression, they are
/// those of its method and measure.
pub(super) fn read_figures(engine: &Engine, record: &dyn Fn(u64, &[KeyValue])) {
    let Some(report) = engine.rollout() else { return };
    let verdict = report.verdict.as_ref().map_or("running", Verdict::name);
    let compared = match report.verdict {
        Some(Verdict::RolledBack(RollbackReason::Worse(it))) => {
            vec![(it.method, it.measure, it.figures)]
        }
        _ => vec![(None, Measure::Failed, report.failed), (None, Measure::Slow, report.slow)],
    };
    for (method, measure, figures) in compared {
        let method = method.map_or("*".to_owned(), |path| path.trim_start_matches('/').to_owned());
        for (policy, calls) in [("stable", figures.stable), ("candidate", figures.candidate)] {
            for (is_bad, count) in [(false, calls.calls - calls.bad), (true, calls.bad)] {
                let labels = [
                    KeyValue::new("retune.verdict", verdict),
                    KeyValue::new("grpc.method", method.clone()),
                    KeyValue::new("retune.measure", measure.to_string()),
                    KeyValue::new("retune.policy", policy),
                    KeyValue::new("retune.bad", is_bad),
                ];
                record(count, &labels);
            }
        }
    }
}
