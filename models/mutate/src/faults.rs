//! Faults in core's protocols and the runtime's lock-free words. Each is a small edit of the shipped
//! source, with a build of its own.

use crate::suite::Target;

pub struct Fault {
    pub name: &'static str,
    pub file: &'static str,
    /// Each text to replace must occur exactly once, so a fault cannot quietly stop applying.
    pub edits: &'static [(&'static str, &'static str)],
    /// Each of these must have a model that fails.
    pub targets: &'static [Target],
    /// Part of the name of a model to try first. It only saves time.
    pub hint: &'static str,
}

const fn in_core(name: &'static str, file: &'static str, edits: &'static [(&str, &str)]) -> Fault {
    Fault { name, file, edits, targets: &[Target::Loom, Target::Shuttle], hint: "" }
}

const fn in_chain(name: &'static str, file: &'static str, edits: &'static [(&str, &str)]) -> Fault {
    Fault { name, file, edits, targets: &[Target::Loom], hint: "chain" }
}

/// A read-modify-write that becomes a load and a store.
const fn torn(
    name: &'static str,
    file: &'static str,
    edits: &'static [(&str, &str)],
    hint: &'static str,
) -> Fault {
    Fault { name, file, edits, targets: &[Target::Loom], hint }
}

const POLLER: &str = "core/src/chain/poller.rs";
const STAGES: &str = "core/src/chain/stages.rs";
const PERMITS: &str = "runtime/src/engine/limits/permits.rs";

pub const FAULTS: &[Fault] = &[
    in_core("no grace wait", "core/src/cell/epoch.rs", &[("sync::pause(round);", "break;")]),
    in_core(
        "flip before swap",
        "core/src/cell/mod.rs",
        &[
            ("let old = Word(self.current.swap(", "let swap = || Word(self.current.swap("),
            ("drop(writer);", "let old = swap(); drop(writer);"),
        ],
    ),
    in_core("publish after stop", "core/src/cell/mod.rs", &[("if writer.closed ||", "if")]),
    in_core(
        "a lost wake-up: unlock between checking for the drain and registering",
        "core/src/gate.rs",
        &[(
            "if !state.waiters.iter()",
            "drop(state); state = self.drain.lock(); if !state.waiters.iter()",
        )],
    ),
    // The chain's state.
    in_chain(
        "a wake during the caller's poll is dropped",
        POLLER,
        &[("Ordering::Release) == WOKEN", "Ordering::Release) == TASK")],
    ),
    in_chain(
        "a wake of a parked driver spawns no task",
        POLLER,
        &[("== Err(PARKED)", "== Err(TASK)")],
    ),
    in_chain(
        "the caller takes a driver from its task",
        POLLER,
        &[("matches!(state, WOKEN | PARKED)", "(state != CALLER)")],
    ),
    in_chain(
        "a task takes a driver from its caller",
        POLLER,
        &[("Ordering::Relaxed).is_ok()", "Ordering::Relaxed) != Err(TASK)")],
    ),
    in_chain(
        "an interruption halts no stage",
        STAGES,
        &[("self.completion.is_interrupted().then(", "false.then(")],
    ),
    in_chain(
        "a stage that has called `next` is dropped",
        STAGES,
        &[("self.entered > stage + 1", "false")],
    ),
    in_chain("a stage that exits abandons nothing", STAGES, &[("self.abandon(stage + 1);", "")]),
    in_chain(
        "an abandoned stage hides an earlier interruption",
        STAGES,
        &[("if !self.completion.is_interrupted() {", "if true {")],
    ),
    in_chain(
        "a stage that is left unwinding is forgotten",
        STAGES,
        &[("(stage..self.entered)", "(stage..=stage)")],
    ),
    in_chain(
        "each interceptor polls a halted stage again",
        STAGES,
        &[("self.states[stage] = State::Unwinding;", "")],
    ),
    in_chain(
        "a poll by a `next.run` that is then dropped still counts",
        STAGES,
        &[("if self.states[stage] == State::Unwinding {", "if false {")],
    ),
    in_chain("a stuck stage is never dropped", STAGES, &[("self.is_overdue = true;", "")]),
    // The limiter's and the balancer's words.
    torn(
        "a limit is set by a load and a store",
        PERMITS,
        &[(
            "self.word.fetch_add(CHANGE, Ordering::Release)",
            "{ let old = self.word.load(Ordering::Relaxed); self.word.store(old + CHANGE, Ordering::Release); old }",
        )],
        "limiter",
    ),
    torn(
        "a call is counted by a load and a store",
        "runtime/src/balance/load.rs",
        &[(
            "self.calls.fetch_add(1, Relaxed)",
            "{ let old = self.calls.load(Relaxed); self.calls.store(old + 1, Relaxed); old }",
        )],
        "balancer",
    ),
    torn(
        "a breaker's trial is taken by a load and a store",
        "runtime/src/balance/breaker.rs",
        &[(
            "self.state.fetch_update(Relaxed, Relaxed, take).is_ok()",
            "take(self.state.load(Relaxed)).map(|new| self.state.store(new, Relaxed)).is_some()",
        )],
        "balancer",
    ),
];
