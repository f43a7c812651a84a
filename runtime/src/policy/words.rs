//! The words that documents and reports use for a policy's choices.

use super::picker::Balancer;
use super::telemetry::TelemetryLevel;

pub(crate) const BALANCERS: &[(&str, Balancer)] = &[
    ("least-loaded", Balancer::LeastLoaded),
    ("round-robin", Balancer::RoundRobin),
    ("pick-first", Balancer::PickFirst),
];

pub(crate) const TELEMETRY: &[(&str, TelemetryLevel)] = &[
    ("off", TelemetryLevel::Off),
    ("spans", TelemetryLevel::Spans),
    ("metrics", TelemetryLevel::Metrics),
];

/// The word that has this meaning.
pub(crate) fn word<T: PartialEq>(
    words: &[(&'static str, T)],
    meaning: Option<T>,
) -> Option<&'static str> {
    words.iter().find(|(_, it)| Some(it) == meaning.as_ref()).map(|(word, _)| *word)
}
