//! Faults in the call engine. Each replaces one expression of the shipped source.

use crate::suite::Target;
use crate::switches::Switched;

pub const fn fault(
    name: &'static str,
    file: &'static str,
    (old, new): (&'static str, &'static str),
    hint: &'static str,
) -> Switched {
    Switched { name, file, old, new, target: Target::Engine, hint }
}

const POLLING: &str = "call/polling.rs";
const EXCHANGE: &str = "call/exchange.rs";
const SCHEDULE: &str = "attempt/schedule.rs";

pub const FAULTS: &[Switched] = &[
    // Each wake of a call.
    fault("a wake while parking is dropped", POLLING, ("«spawner.spawn()»;", "()"), "parking"),
    fault("a wake while parked spawns no task", POLLING, ("«self.spawn()»;", "()"), "parking"),
    fault(
        "a lost task does not wake the caller",
        EXCHANGE,
        ("self.wake(Waiter::Caller, None)", "()"),
        "never_ran",
    ),
    fault(
        "the end of a stream does not wake the terminal",
        POLLING,
        ("self.cell.wake(Waiter::Terminal, is_ours.then_some(caller))", "()"),
        "the_end_of_a_stream",
    ),
    fault(
        "cancellation does not wake the driver",
        EXCHANGE,
        ("self.wake(Waiter::Driver, None)", "()"),
        "a_drop_reaches",
    ),
    fault(
        "the outcome does not wake the caller",
        EXCHANGE,
        ("wake(caller, Some(current))", "()"),
        "wakes_its_reader",
    ),
    fault(
        "the cut-off does not wake the request's reader",
        EXCHANGE,
        ("self.wake(Waiter::RequestReader, None)", "()"),
        "handlers_own_task",
    ),
    fault(
        "an outcome does not wake `next.run`",
        "interceptor/stage.rs",
        ("slot.waker.take().into_iter().for_each(Waker::wake)", "drop(slot.waker.take())"),
        "interceptors_own",
    ),
    fault(
        "the driver does not listen for the cut",
        "attempt/call_state.rs",
        ("(«!is_woken_anyway» &&", "false"),
        "the_cut_ends",
    ),
    fault(
        "a backoff does not listen for stop",
        SCHEDULE,
        ("if «draining.as_mut().poll(cx).is_ready()» {", "false"),
        "stop_ends_a_backoff",
    ),
    fault(
        "a direct first attempt that fails is not retried",
        "call/response.rs",
        ("resume.and_then(|it| Some((it, slot.take()?)))", "resume.filter(|_| false).zip(None)"),
        "with_no_driver",
    ),
    // One generation, and one ending.
    fault(
        "the cell is read again for the chain",
        "call/client.rs",
        (
            "Call::new(request, ticket.info(0, deadline))",
            "let info = ticket.info(0, deadline);
            if let Ok(mut again) = self.engine.admit(&request).map(|it| it.into_ticket()) {
                _ = again.choose_plan(request.uri().path(), None);
                ticket = again;
            }
            Call::new(request, info)",
        ),
        "one_generation",
    ),
    fault(
        "an ending is offered twice",
        "call/driver.rs",
        (
            "unwind(driver, &chain, &all_stages).await",
            "driver.conclude_interrupted(std::task::Waker::noop());",
        ),
        "races_the_deadline",
    ),
    // Stop.
    fault(
        "a stop that is dropped ends there",
        "engine/shutdown.rs",
        ("self.runtime.spawn(&self.fallback, rest)", "()"),
        "a_stop_that_is_dropped",
    ),
    // Hedging.
    fault(
        "a call gets one attempt too many",
        SCHEDULE,
        ("Budget::new(«max_attempts»,", "max_attempts + 1"),
        "hedging",
    ),
    fault(
        "an attempt that has lost to a hedge is not told",
        SCHEDULE,
        ("loser.lost_to_hedge.set()", "()"),
        "a_later_one_beats",
    ),
];
