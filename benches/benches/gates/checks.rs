//! The gates.

use crate::costs::Costs;
use crate::limits::{self, WIDEST_MARGIN};

struct Gates<'a> {
    costs: &'a Costs,
    passed: u32,
    failed: u32,
}

impl Gates<'_> {
    fn record(&mut self, holds: bool, what: &str) {
        *(if holds { &mut self.passed } else { &mut self.failed }) += 1;
        println!("{} {what}", if holds { "ok  " } else { "FAIL" });
    }

    fn at_most(&mut self, what: &str, measured: f64, limit: f64) {
        // The counts are whole numbers over the repeats, so only their division is inexact.
        let holds = measured <= limit + 1e-9;
        self.record(holds, &format!("{what:<58} {measured:>8.4}  limit {limit}"));
    }

    fn more_allocations(&mut self, path: &str, than: &str, limit: f64) {
        let more = self.costs[path].allocations - self.costs[than].allocations;
        // h2 renews its read buffer once in about a hundred calls, which may fall inside one path's
        // measurement and outside another's.
        self.at_most(&format!("{path}: allocations over {than}"), more, limit + 0.01);
    }

    fn instruction_ratio(&mut self, path: &str, to: &str, limit: f64) {
        let ratio = self.costs[path].instructions / self.costs[to].instructions;
        // Each count repeats only to within 0.03%, so a finer comparison could fail by chance.
        let ratio = (ratio * 1000.0).round() / 1000.0;
        self.at_most(&format!("{path}: instructions as a ratio to {to}"), ratio, limit);
    }
}

/// Prints every gate, and returns whether all hold. iai-callgrind has checked the committed limits,
/// and `over_limit` is what it found.
pub fn hold(costs: &Costs, over_limit: &[String]) -> bool {
    let mut gates = Gates { costs, passed: 0, failed: 0 };
    println!();
    over_limit.iter().for_each(|what| gates.record(false, what));

    // A limit that is far above its count would hide a regression.
    for (path, cost) in costs {
        let Some(limit) = limits::of(path) else { continue };
        let margin = limit.instructions / cost.instructions;
        // A mean that is near a half may round either way.
        let allocates_less = cost.allocations < limit.allocations as f64 - 0.75;
        if margin > WIDEST_MARGIN || allocates_less {
            gates.record(false, &format!("{path}: cheaper than its limits, so rewrite them"));
        } else if margin >= 1.0 && cost.as_limit().allocations <= limit.allocations {
            gates.record(true, &format!("{path}: {:.2}% under its limit", (margin - 1.0) * 100.0));
        }
    }

    // These are promises, so rewriting the limits does not move them.
    assert!(costs["reference"].allocations > 0.0, "DHAT saw no allocation, so no gate could fail");
    for empty in ["empty_client", "empty_server", "empty"] {
        gates.more_allocations(empty, "reference", 0.0);
        gates.instruction_ratio(empty, "reference", 1.01);
    }
    gates.more_allocations("failure_empty", "failure_reference", 0.0);
    gates.more_allocations("failure_policy", "failure_empty", 0.0);
    gates.more_allocations("stream_empty", "stream_reference", 0.0);
    for kind in ["failure", "stream"] {
        gates.instruction_ratio(&format!("{kind}_empty"), &format!("{kind}_reference"), 1.012);
    }
    gates.more_allocations("replaced", "empty", 0.0);
    gates.instruction_ratio("replaced", "empty", 1.005);
    gates.more_allocations("client_timeout", "own_deadline", 0.0);
    gates.more_allocations("put_under_retry", "put", 0.0);
    for free in [
        "server_timeout",
        "rules_1000",
        "limits",
        "auto_limit",
        "keyed_limits",
        "rollout",
        "start_only",
        "retry",
        "with_policy",
    ] {
        gates.more_allocations(free, "empty", 0.0);
    }
    for statistics in ["client_statistics", "server_statistics"] {
        gates.more_allocations(statistics, "empty", 0.0);
        gates.instruction_ratio(statistics, "empty", 1.015);
    }
    let policy_adds = costs["with_policy"].instructions - costs["empty"].instructions;
    gates.at_most("with_policy: instructions over empty", policy_adds, 3200.0);
    gates.instruction_ratio("pick_2000", "pick_10", 3.0);
    gates.instruction_ratio("hash_2000", "hash_10", 3.0);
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
    gates.instruction_ratio("empty", "routed_tonic", 0.82);
    gates.instruction_ratio("capture", "load_full", 0.99);
    gates.instruction_ratio("methods_40000", "methods_10000", 4.4);
    gates.instruction_ratio("update_10000_held", "update", 1.2);

    println!("\ngates: {} passed, {} failed", gates.passed, gates.failed);
    gates.failed == 0
}
