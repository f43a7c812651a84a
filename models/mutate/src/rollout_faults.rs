//! Faults in rollouts, statistics and `end_older_calls`. Each replaces one expression of the shipped
//! source.

use crate::engine_faults::fault;
use crate::switches::Switched;

const PUBLISH: &str = "engine/publish.rs";
const OLDER_CALLS: &str = "engine/older_calls.rs";
const INTERRUPTS: &str = "transport/server/interrupts.rs";

pub const FAULTS: &[Switched] = &[
    fault(
        "rollout: both arms have the stable number",
        PUBLISH,
        ("(«trial.generation», candidate, Arm::Candidate)", "number"),
        "wholly_on_one_arm",
    ),
    fault(
        "rollout: the verdict is told before the winner is published",
        PUBLISH,
        (
            "«self.cell.publish(generation)»;",
            "{ if let Some(it) = replaced.split() { _ = it.trial.ended.set((verdict.clone(), 0)); }
               self.cell.publish(generation) }",
        ),
        "after_a_rollback",
    ),
    fault(
        "rollout: a rollback publishes the candidate",
        PUBLISH,
        ("filter(|_| «verdict == Verdict::Promoted»)", "true"),
        "one_verdict",
    ),
    fault(
        "rollout: the loser is never freed",
        PUBLISH,
        (
            "«self.announce(trial, verdict, number)»;",
            "{ std::mem::forget(replaced.split().map(|it| it.capture(Arm::Candidate))); self.announce(trial, verdict, number) }",
        ),
        "loser_is_freed",
    ),
    fault(
        "rollout: stop does not end it",
        PUBLISH,
        ("if «self.capture().split().is_some()» {", "false"),
        "during_stop",
    ),
    fault(
        "rollout: its start gives the limiters new counts",
        PUBLISH,
        (
            "«self.follow(&stable, Some(&candidate), shared)»;",
            "{ self.limiters = Limiters::default(); self.follow(&stable, Some(&candidate), shared) }",
        ),
        "creates_quota",
    ),
    fault(
        "rollout: a judge ends whichever rollout is running",
        "engine/roll_out.rs",
        ("own.generation == it.trial.generation", "true"),
        "never_decides",
    ),
    fault(
        "rollout: a call that was counted as slow is counted again at its end",
        "engine/rollout/tally.rs",
        (
            "if «word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, leave).is_ok()» {",
            "{ _ = word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, leave); true }",
        ),
        "counted_once_by",
    ),
    fault(
        "statistics: a call that waited for the lock gives its method a second number",
        "engine/method_names.rs",
        ("«self.probe(path)».unwrap_or_else", "self.probe(path).and_then(|_| self.probe(\"\"))"),
        "in_one_row",
    ),
    fault(
        "statistics: a call stays open in the row that it leaves",
        "engine/ticket/counting.rs",
        ("self.method_counters(record.method).withdraw()", "()"),
        "in_one_row",
    ),
    fault(
        "older calls: an order wakes nobody",
        OLDER_CALLS,
        ("self.new_order.notify_waiters()", "()"),
        "ends_once",
    ),
    fault(
        "older calls: a connection does not pass an order on",
        OLDER_CALLS,
        ("calls.notify_waiters()", "()"),
        "ends_once",
    ),
    fault(
        "older calls: a later order replaces an earlier one",
        OLDER_CALLS,
        ("due < soonest", "false"),
        "ends_once",
    ),
    fault(
        "older calls: an order covers its own generation",
        PUBLISH,
        ("Self::Policy(_) => Some(0..«next»)", "next + 1"),
        "never_ended",
    ),
    fault(
        "older calls: the cut wakes nobody",
        INTERRUPTS,
        ("self.changed.notify_waiters()", "()"),
        "the_cut_ends_a_call",
    ),
];
