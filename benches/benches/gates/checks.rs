//! The gates.

use crate::paths::UNLIMITED;
use crate::{Costs, limits};

struct Gates<'a> {
    costs: &'a Costs,
    passed: u32,
    failed: u32,
}

impl Gates<'_> {
    fn at_most(&mut self, what: &str, measured: f64, limit: f64) {
        // The counts are whole numbers over the repeats, so only their division is inexact.
        let holds = measured <= limit + 1e-9;
        *(if holds { &mut self.passed } else { &mut self.failed }) += 1;
        let verdict = if holds { "ok  " } else { "FAIL" };
        println!("{verdict} {what:<58} {measured:>11.4}  limit {limit}");
    }

    fn more_allocations(&mut self, path: &str, than: &str, limit: f64) {
        let more = self.costs[path].allocations - self.costs[than].allocations;
        self.at_most(&format!("{path}: allocations over {than}"), more, limit);
    }

    fn instruction_ratio(&mut self, path: &str, to: &str, limit: f64) {
        let ratio = self.costs[path].instructions / self.costs[to].instructions;
        self.at_most(&format!("{path}: instructions as a ratio to {to}"), ratio, limit);
    }
}

/// Prints every gate, and returns whether all hold.
pub fn hold(costs: &Costs) -> bool {
    assert!(
        costs["reference"].allocations > 0.0,
        "no allocation was seen, so no gate on them could fail"
    );
    let (mut gates, limits) = (Gates { costs, passed: 0, failed: 0 }, limits::read());
    println!();
    for (path, cost) in costs.iter().filter(|(path, _)| !UNLIMITED.contains(path)) {
        let [instructions, allocations] = limits.get(*path).copied().unwrap_or_default();
        gates.at_most(&format!("{path}: instructions"), cost.instructions, instructions);
        // Rounded, because h2 renews its read buffer once in about a hundred calls.
        gates.at_most(&format!("{path}: allocations"), cost.allocations.round(), allocations);
    }

    // These are promises, so rewriting the limits does not move them.
    for empty in ["empty_client", "empty_server", "empty"] {
        gates.more_allocations(empty, "reference", 0.0);
        gates.instruction_ratio(empty, "reference", 1.01);
    }
    gates.more_allocations("replaced", "empty", 0.0);
    gates.instruction_ratio("replaced", "empty", 1.005);
    gates.more_allocations("client_timeout", "own_deadline", 0.0);
    gates.more_allocations("put_under_retry", "put", 0.0);
    for free in ["server_timeout", "rules_1000", "limits"] {
        gates.more_allocations(free, "empty", 0.0);
    }
    gates.instruction_ratio("rules_1000", "rules_1", 1.01);
    for side in ["client", "server"] {
        let [one, two, ten] = [1, 2, 10].map(|length| format!("{side}_{length}"));
        gates.more_allocations(&two, &one, 1.0);
        gates.more_allocations(&ten, &two, 8.0);
    }
    gates.more_allocations("full", "empty", 5.0);
    gates.at_most(
        "empty: allocations, whatever its limit",
        costs["empty"].allocations.round(),
        45.0,
    );
    // With the allocator, which moves each count within a range of about 1%.
    let against_tonic = costs["empty"].with_allocator / costs["routed_tonic"].with_allocator;
    gates.at_most("empty: instructions as a ratio to routed_tonic", against_tonic, 0.78);
    gates.instruction_ratio("capture", "load_full", 0.99);
    gates.instruction_ratio("methods_40000", "methods_10000", 4.4);
    gates.instruction_ratio("update_10000_held", "update", 1.2);

    println!("\ngates: {} passed, {} failed", gates.passed, gates.failed);
    gates.failed == 0
}
