//! Faults in core's protocols and in the runtime, each as a small edit of the shipped source.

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

const fn in_runtime(
    name: &'static str,
    file: &'static str,
    edits: &'static [(&str, &str)],
    hint: &'static str,
) -> Fault {
    Fault { name, file, edits, targets: &[Target::Engine], hint }
}

const POLLER: &str = "core/src/chain/poller.rs";
const STAGES: &str = "core/src/chain/stages.rs";
const POLLING: &str = "runtime/src/call/polling.rs";
const EXCHANGE: &str = "runtime/src/call/exchange.rs";
const DRIVER: &str = "runtime/src/call/driver.rs";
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
    // Each wake of a call.
    in_runtime("a wake while parking is dropped", POLLING, &[("spawner.spawn();", "")], "parking"),
    in_runtime("a wake while parked spawns no task", POLLING, &[("self.spawn();", "")], "parking"),
    in_runtime(
        "a lost task does not wake the caller",
        EXCHANGE,
        &[("self.wake(Waiter::Caller, None);", "")],
        "never_ran",
    ),
    in_runtime(
        "the end of a stream does not wake the terminal",
        POLLING,
        &[("self.cell.wake(Waiter::Terminal, is_ours.then_some(caller));", "")],
        "the_end_of_a_stream",
    ),
    in_runtime(
        "cancellation does not wake the driver",
        EXCHANGE,
        &[("self.wake(Waiter::Driver, None);", "")],
        "a_drop_reaches",
    ),
    in_runtime(
        "the outcome does not wake the caller",
        EXCHANGE,
        &[("wake(caller, Some(current));", "")],
        "wakes_its_reader",
    ),
    in_runtime(
        "the cut-off does not wake the request's reader",
        EXCHANGE,
        &[("self.wake(Waiter::RequestReader, None);", "")],
        "handlers_own_task",
    ),
    in_runtime(
        "an outcome does not wake `next.run`",
        "runtime/src/interceptor/stage.rs",
        &[(".for_each(Waker::wake);", ".for_each(drop);")],
        "interceptors_own",
    ),
    in_runtime(
        "the driver does not listen for the cut",
        "runtime/src/attempt/call_state.rs",
        &[("(!is_woken_anyway &&", "(false &&")],
        "the_cut_ends",
    ),
    in_runtime(
        "a backoff does not listen for stop",
        "runtime/src/attempt/schedule.rs",
        &[("if draining.as_mut().poll(cx).is_ready() {", "if false {")],
        "stop_ends_a_backoff",
    ),
    // One generation, and one ending.
    in_runtime(
        "the cell is read again for the chain",
        "runtime/src/call/client.rs",
        &[(
            "let start = |one_way| {",
            "if let Ok(mut again) = self.engine.admit(&request) {
            _ = again.choose_plan(&Request::post(call.method().path()).body(()).unwrap());
            ticket = again;
        }
        let start = |one_way| {",
        )],
        "one_generation",
    ),
    in_runtime(
        "an ending is offered twice",
        DRIVER,
        &[(
            "unwind(driver, &chain, &all_stages).await;",
            "driver.conclude_interrupted(std::task::Waker::noop());",
        )],
        "races_the_deadline",
    ),
    // Stop.
    in_runtime(
        "a stop that is dropped ends there",
        "runtime/src/engine/shutdown.rs",
        &[("self.runtime.spawn(&self.fallback, rest);", "")],
        "a_stop_that_is_dropped",
    ),
    // Hedging.
    in_runtime(
        "a call gets one attempt too many",
        "runtime/src/attempt/schedule.rs",
        &[("Budget::new(max_attempts,", "Budget::new(max_attempts + 1,")],
        "hedging",
    ),
    in_runtime(
        "an attempt that has lost to a hedge is not told",
        "runtime/src/attempt/schedule.rs",
        &[("loser.lost_to_hedge.set();", "")],
        "a_later_one_beats",
    ),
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
