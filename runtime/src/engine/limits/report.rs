//! What an operator sees of the limits.

use serde::Serialize;

/// The use of one scope's limits.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LimitReport {
    /// `*`, or a rule's key.
    pub scope: String,
    /// How many calls may run at once. Under `auto` it is `None` while there is no overload.
    pub concurrency: Option<u32>,
    /// Whether `concurrency` is `auto`.
    pub is_auto: bool,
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
    /// How many keys it remembers.
    pub keys: usize,
    /// The 32 keys with the most calls of late, busiest first.
    pub busiest_keys: Vec<KeyReport>,
}

/// One key's use of a scope's limits. Its counts start again if the key is forgotten.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyReport {
    /// The key as printable ASCII, with other bytes escaped, and cut short after 128 bytes. It is
    /// empty for the calls that have no key, and `None` for the keys that there was no room for.
    pub key: Option<String>,
    /// How many of its calls run or wait now.
    pub open: u32,
    /// How many of its calls have come, refused ones included.
    pub calls: u64,
    /// How many of them were refused.
    pub refused: u64,
}
