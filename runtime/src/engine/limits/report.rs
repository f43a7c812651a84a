//! What an operator sees of the limits.

use serde::Serialize;

/// The use of one scope's limits.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LimitReport {
    /// `*`, or a rule's key.
    pub scope: String,
    /// How many calls may run at once.
    pub concurrency: Option<u32>,
    /// How many calls count against `concurrency` now.
    pub running: u32,
    /// How many are in the queue.
    pub waiting: usize,
    /// How many calls may start each second.
    pub rate: Option<f64>,
    /// How many calls `rate` would let start now.
    pub tokens: Option<f64>,
    /// How many calls these limits have refused.
    pub refused: u64,
}
