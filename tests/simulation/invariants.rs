//! What must be true of each call, once the seed has ended.

use std::time::Duration;

use retune_tests::millis;
use tonic::Code;

use crate::fleet::SMALL_BUDGET;
use crate::ledger::{Call, Ending, Entries, Excuse, Ledger, Run, VISITOR};
use crate::script::Method;
use crate::visitors::NEIGHBOUR;

/// Timers fire on whole milliseconds.
pub const TIMER_SLACK: Duration = millis(2);

/// What a healthy call may take beyond its own waits, for dials, resends and its share of a link.
/// A round trip is at most 10 ms, and the calls that could hold it up stay for seconds.
pub const TRAVEL: Duration = millis(500);

pub const STRICT: &str = "calls that no fault overlapped";
pub const EXCUSED: &str = "calls that a fault overlapped";
pub const SHED: &str = "calls that a server had no memory for";

pub fn judge(ledger: &Ledger) {
    let entries = &mut *ledger.entries();
    for id in 0..entries.calls.len() {
        let call = &entries.calls[id];
        let due = served(call).min(call.started + call.script.own_time() + TRAVEL);
        // A call that should have ended before a fault began cannot plead it.
        let is_excused = entries.excuses.iter().any(|it| overlaps(it, call, due));
        let (kind, result) = match shed_at(call) {
            Some(at) => (SHED, is_shed_for_cause(call, at, entries)),
            None if may_be_shed_unseen(call, entries) => (SHED, Ok(())),
            None if !is_excused => {
                let routing =
                    avoids_the_unwell(call, entries).and(avoids_the_drained(call, entries));
                (STRICT, is_served_promptly(call).and(routing))
            }
            None => (EXCUSED, fails_plainly(call, &entries.excuses)),
        };
        let verdict = runs_no_more_than_it_may(call).and(ends_by_its_deadline(call)).and(result);
        if let Err(what) = verdict {
            entries.violation(call.started, format!("call {id} {what}: {call}"));
        }
        entries.count(kind);
    }
    if let count @ 1.. = entries.undecided_rollouts {
        entries.violation(ledger.now(), format!("{count} rollouts never had a verdict"));
    }
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// When the caller had its result or, for a one-way call, when the handler had the request.
fn served(call: &Call) -> Duration {
    let served = match call.script.method {
        Method::Tell => call.runs.first().map(|run| run.started),
        _ => call.ended.as_ref().map(|(at, _)| *at),
    };
    served.unwrap_or(Duration::MAX)
}

fn overlaps(excuse: &Excuse, call: &Call, until: Duration) -> bool {
    excuse.client.is_none_or(|client| client == call.client)
        && call.started <= *excuse.during.end()
        && *excuse.during.start() <= until
}

fn runs_no_more_than_it_may(call: &Call) -> Verdict {
    match call.script.method {
        Method::Get => require(call.runs.len() <= call.max_attempts, "ran more than its attempts"),
        _ => require(call.runs.len() <= 1, "is not idempotent and unary, but ran twice"),
    }
}

fn ends_by_its_deadline(call: &Call) -> Verdict {
    let is_overdue = matches!(call.ended, None | Some((_, Ending::Overdue)));
    require(!is_overdue, "outlived its deadline")?;
    // A server counts the timeout from the request's arrival, which a fault can delay.
    let allowed = call.deadline - call.started + TIMER_SLACK;
    let is_punctual =
        call.runs.iter().all(|run| run.ended.is_some_and(|at| at - run.started <= allowed));
    require(is_punctual, "has a handler that outlived its timeout")
}

/// One fault may delay a call until it meets another, so its code may be that of any in its life.
fn fails_plainly(call: &Call, excuses: &[Excuse]) -> Verdict {
    let Some((ended, Ending::Failed(code, _))) = call.ended else { return Ok(()) };
    let is_plain = matches!(code, Code::Unavailable | Code::DeadlineExceeded);
    let explains = |it: &Excuse| it.also == Some(code) && overlaps(it, call, ended);
    require(is_plain || excuses.iter().any(explains), "failed with a wrong code")?;
    let was_refused = code == Code::ResourceExhausted && call.script.method != Method::Get;
    require(!was_refused || call.runs.is_empty(), "was refused, and yet ran")
}

fn shed_at(call: &Call) -> Option<Duration> {
    let Some((at, Ending::Failed(Code::ResourceExhausted, why))) = &call.ended else { return None };
    why.contains("max_unread_bytes").then_some(*at)
}

/// A one-way call's sender hears no status, so one that the greedy client loses may have been shed.
fn may_be_shed_unseen(call: &Call, entries: &Entries) -> bool {
    let is_lost = call.script.method == Method::Tell && call.runs.is_empty();
    let Some((client, during)) = &entries.short_of_memory else { return false };
    is_lost && *client == call.client && during.contains(&call.started)
}

/// The open calls must have had more than the budget to send, and this call's client a large part
/// of that. A seed has at most four clients.
fn is_shed_for_cause(call: &Call, at: Duration, entries: &Entries) -> Verdict {
    let size = |it: &Call| it.script.bytes * it.script.messages as usize;
    let recent =
        || entries.calls.iter().filter(|it| it.started <= at && at <= it.deadline + TRAVEL);
    require(recent().map(size).sum::<usize>() > SMALL_BUDGET, "was shed though there was room")?;
    let is_open = |it: &&Call| it.ended.as_ref().is_none_or(|(end, _)| at <= *end + millis(50));
    let own = recent().filter(|it| it.client == call.client).filter(is_open);
    require(own.map(size).sum::<usize>() > SMALL_BUDGET / 4, "was shed for another client's calls")
}

/// This holds even if an update ends the watches while the call is picking.
fn avoids_the_unwell(call: &Call, entries: &Entries) -> Verdict {
    let Some(run) = call.runs.first().filter(|_| call.checks_health) else { return Ok(()) };
    let is_unwell = entries.unwell.iter().any(|(server, during)| {
        *server == run.server && during.contains(&call.started) && during.contains(&run.started)
    });
    require(!is_unwell, "went to a server that was not serving")
}

/// Visitors have targets of their own.
fn avoids_the_drained(call: &Call, entries: &Entries) -> Verdict {
    let is_drained = |run: &Run| {
        entries.drained.iter().any(|(server, during)| {
            *server == run.server && during.contains(&call.started) && during.contains(&run.started)
        })
    };
    let is_exempt = call.overrides_weights || [VISITOR, NEIGHBOUR].contains(&call.client);
    require(is_exempt || !call.runs.iter().any(is_drained), "went to a server that was drained")
}

/// Neither a graceful stop, an update, another call nor a fault that has healed is an excuse.
fn is_served_promptly(call: &Call) -> Verdict {
    let due = call.started + call.script.own_time() + TRAVEL;
    match &call.ended {
        Some((at, Ending::Failed(code, _))) => {
            let is_out_of_time = *at + millis(10) >= call.deadline && call.deadline <= due;
            require(*code == Code::DeadlineExceeded && is_out_of_time, "failed with no fault")
        }
        Some((at, Ending::Dropped)) => require(*at <= due, "was held up"),
        _ if call.runs.is_empty() => {
            require(call.script.method == Method::Tell && call.deadline <= due, "never ran")
        }
        _ => require(served(call) <= due, "was held up"),
    }
}
