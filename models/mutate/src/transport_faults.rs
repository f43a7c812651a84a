//! Faults in the transport, the balancer, one-way calls and the replay budget. Each replaces one
//! expression of the shipped source.

use crate::suite::Target;
use crate::switches::Switched;

pub const fn fault(
    name: &'static str,
    file: &'static str,
    (old, new): (&'static str, &'static str),
    hint: &'static str,
) -> Switched {
    Switched { name, file, old, new, target: Target::Transport, hint }
}

/// A fault that leaves out a statement.
const fn without(
    name: &'static str,
    file: &'static str,
    old: &'static str,
    hint: &'static str,
) -> Switched {
    fault(name, file, (old, "()"), hint)
}

const fn in_engine(fault: Switched) -> Switched {
    Switched { target: Target::Engine, ..fault }
}

const BUDGET: &str = "transport/byte_budget.rs";
const CALL_LIMIT: &str = "transport/server/call_limit.rs";
const INBOX: &str = "transport/inbox/mod.rs";
const OUTBOX: &str = "transport/outbox/mod.rs";
const POOL: &str = "transport/client/pool.rs";
const SERVER: &str = "transport/server/mod.rs";
const STREAM_LIMIT: &str = "transport/client/connection/stream_limit.rs";
const STREAM_PERMIT: &str = "transport/client/connection/stream_permit.rs";
const TASK: &str = "transport/client/connection/task.rs";
const UNSENT: &str = "transport/server/unsent.rs";

pub const FAULTS: &[Switched] = &[
    // Races that the transport once had.
    fault(
        "a race: a lowered stream limit falls only to the streams that are open",
        STREAM_LIMIT,
        ("«u64::from(limit)» << 32", "u64::from(limit.max(word as u32))"),
        "lowered_stream_limit",
    ),
    without(
        "a race: a victim is refunded only after it leaves the list",
        BUDGET,
        "_ = self.settle(victim.account())",
        "than_it_takes",
    ),
    fault(
        "a race: a new call takes a stream ahead of the queue",
        POOL,
        ("self.occupancy.has_older_call(pick_info)", "false"),
        "oldest_first",
    ),
    fault(
        "a race: ending the watches makes every endpoint healthy",
        "balance/subchannel_states.rs",
        ("else { «Health::Unwatched» }", "Health::Serving"),
        "said_not_serving",
    ),
    fault(
        "a race: a request that ends as it is refused is read again",
        "transport/pump.rs",
        ("=> «Pumped::ClosedAtEnd»", "Pumped::Closed"),
        "not_read_again",
    ),
    // A client's wakes.
    without(
        "a dropped wake: a call joins the queue",
        "transport/client/wait.rs",
        "pool.wake_task.notify_one()",
        "only_stream_comes_free",
    ),
    without(
        "a dropped wake: an endpoint's health changes",
        POOL,
        "event(&mut self.state().states); «self.wake_task.notify_one()»",
        "waits_for_health",
    ),
    without(
        "a dropped wake: a call is to cause a dial",
        POOL,
        "store(false, Ordering::Relaxed); «self.wake_task.notify_one()»",
        "failed_endpoint",
    ),
    without(
        "a dropped wake: an endpoint is saturated",
        POOL,
        "push(endpoint.id); «self.wake_task.notify_one()»",
        "was_saturated",
    ),
    without(
        "a dropped wake: a name is to be looked up",
        "transport/client/resolve.rs",
        "{ «self.resolve_now.send_replace(());» }",
        "failed_name",
    ),
    without(
        "a dropped wake: a stream comes free",
        STREAM_LIMIT,
        "fetch_sub(1, Ordering::Relaxed)) { «self.has_capacity.notify_waiters()»",
        "oldest_first",
    ),
    without(
        "a dropped wake: the stream limit rises",
        STREAM_LIMIT,
        "is_ok() { «self.has_capacity.notify_waiters()»",
        "raised_stream_limit",
    ),
    without(
        "a dropped wake: a write stall clears",
        "transport/outbox/write_stall.rs",
        "self.cleared.notify_waiters()",
        "write_stall",
    ),
    without(
        "a dropped wake: a waiting request is cancelled",
        "transport/client/cancellation.rs",
        "self.task.wake()",
        "never_sent",
    ),
    without(
        "a dropped wake: a ping waits for a call",
        "transport/keepalive.rs",
        "self.begun.notify_one()",
        "a_ping",
    ),
    without(
        "a dropped wake: a request needs an answer",
        "transport/client/connection/liveness_check.rs",
        "self.requested.notify_one()",
        "silence",
    ),
    fault(
        "a dropped wake: a request is written",
        "transport/client/send.rs",
        ("_ = written.send(())", "std::mem::forget(written)"),
        "gathered_writes",
    ),
    without(
        "a dropped wake: a connection ends",
        TASK,
        "fn drop(&mut self) { «self.shared.retire()»",
        "dies_moves",
    ),
    without(
        "a dropped wake: a server sends GOAWAY",
        TASK,
        "refused.interval); } «self.shared.retire()»",
        "goaway_moves",
    ),
    without("a dropped wake: a channel is cut", POOL, "self.connector.cut()", "a_cut_releases"),
    without("a dropped wake: a channel is dropped", POOL, "self.0.closed.set()", "full_turn"),
    without(
        "a dropped wake: a cut channel's task",
        POOL,
        "async fn cut(&self) { «self.closed.set()»",
        "a_cut_releases",
    ),
    without("a dropped wake: a silent connection retires", TASK, "); «shared.retire()»", "silence"),
    without(
        "a dropped wake: a request finds its connection retired",
        STREAM_PERMIT,
        "self.connection.shared.retire()",
        "dies_releases",
    ),
    without(
        "a dropped wake: a subscription ends",
        "transport/client/subscriptions.rs",
        "self.0.abort()",
        "said_not_serving",
    ),
    fault(
        "a dropped wake: a waiter is answered",
        "transport/client/queue.rs",
        ("_ = waiter.send(answer)", "std::mem::forget((waiter, answer))"),
        "oldest_first",
    ),
    fault(
        "a dropped wake: a cut channel's tasks have ended",
        POOL,
        ("self.tasks.close()", "false"),
        "a_cut_releases",
    ),
    fault(
        "a dropped wake: a channel's task ends with calls waiting",
        "transport/client/channel_task.rs",
        (
            "state.queue.take_all()",
            "std::mem::forget(state.queue.take_all()); state.queue.take_all()",
        ),
        "a_cut_releases",
    ),
    // The wakes of both sides.
    without(
        "a dropped wake: an inbox has data for its collector",
        INBOX,
        "inbox.group.mark_ready(inbox)",
        "counted_once",
    ),
    without(
        "a dropped wake: an inbox has data for its reader",
        INBOX,
        "inbox.reader.wake()",
        "a_request_arrives",
    ),
    without(
        "an inbox that has been woken still counts as up to date",
        INBOX,
        "inbox.is_up_to_date.store(false, Ordering::Relaxed)",
        "a_request_arrives",
    ),
    without(
        "a dropped wake: a shed inbox's reader",
        INBOX,
        "«self.reader.wake()»; self.owner",
        "inbox_is_shed",
    ),
    without("a dropped wake: a shed inbox's call", INBOX, "self.owner.wake()", "than_it_takes"),
    without(
        "a dropped wake: a window is resized",
        "transport/inbox/collector.rs",
        "cx.waker().wake_by_ref()",
        "is_announced",
    ),
    without(
        "a dropped wake: a turn has read its fill",
        OUTBOX,
        "None => { «cx.waker().wake_by_ref()»",
        "full_turn",
    ),
    without(
        "a dropped wake: a burst is held back",
        OUTBOX,
        "Poll::Ready(()); } «cx.waker().wake_by_ref()»",
        "gathered_writes",
    ),
    // A server's wakes.
    without("a dropped wake: a reply has left", UNSENT, "self.on_empty.wake()", "has_left"),
    without(
        "a dropped wake: a call yields once its reply has left",
        "transport/server/stream.rs",
        "cx.waker().wake_by_ref()",
        "has_left",
    ),
    without("a dropped wake: a reply is shed", UNSENT, "self.on_shed.wake()", "unsent_reply"),
    without("a dropped wake: a server drains", SERVER, "self.draining.set()", "crosses_stop"),
    without("a dropped wake: a server is cut", SERVER, "self.cut.set()", "a_cut_ends"),
    without(
        "a dropped wake: a connection's calls are cut",
        "transport/server/connection.rs",
        "self.peer.interrupts.cut(status)",
        "a_cut_ends",
    ),
    without(
        "a dropped wake: a connection is evicted",
        "transport/server/connection_limit.rs",
        "entry.evicted.set()",
        "is_evicted",
    ),
    without(
        "a dropped wake: the largest table's connection",
        "transport/server/stream_table.rs",
        "evicted.set()",
        "largest_table",
    ),
    fault(
        "a dropped wake: a server's tasks have ended",
        SERVER,
        ("self.tasks.close()", "false"),
        "crosses_stop",
    ),
    without(
        "a dropped wake: a connection's GOAWAY starts a timer",
        "transport/server/connection.rs",
        "self.go_away(); «cx.waker().wake_by_ref()»",
        "largest_table",
    ),
    // Waits that never register.
    without(
        "a dropped waker: the wait for a reply to leave",
        UNSENT,
        "self.on_empty.register(cx.waker())",
        "has_left",
    ),
    without(
        "a dropped waker: the wait for a reply to be shed",
        UNSENT,
        "self.on_shed.register(cx.waker())",
        "unsent_reply",
    ),
    without(
        "a dropped waker: the wait for an inbox to be shed",
        INBOX,
        "self.0.owner.register(cx.waker())",
        "than_it_takes",
    ),
    without(
        "a dropped waker: an inbox's reader",
        INBOX,
        "inbox.reader.register(cx.waker())",
        "a_request_arrives",
    ),
    without(
        "a dropped waker: a request that waits to be sent",
        "transport/client/cancellation.rs",
        "self.wakes.task.register(cx.waker())",
        "never_sent",
    ),
    fault(
        "a dropped waker: a caller that awaits its headers",
        "transport/client/connection/awaited.rs",
        ("response, caller: «cx.waker().clone()»", "std::task::Waker::noop().clone()"),
        "was_swept",
    ),
    fault(
        "a dropped timer: a stalled reply's deadline",
        "transport/server/stream.rs",
        ("give_up_at.is_some_and(has_come)", "false"),
        "at_its_deadline",
    ),
    // Waits that look before they register.
    fault(
        "a late registration: the wait for a stream",
        STREAM_LIMIT,
        ("} «has_capacity.await»", "self.has_capacity.notified().await"),
        "first_waiter",
    ),
    fault(
        "a late registration: the wait for a write stall",
        "transport/outbox/write_stall.rs",
        ("{ «cleared.await»", "self.cleared.notified().await"),
        "stall_clears",
    ),
    // Permits and counts.
    without(
        "a lost count: a partial message is shed, and its call is not told",
        "transport/inbox/partial.rs",
        "self.inbox.shed()",
        "partial_messages",
    ),
    without(
        "a lost permit: a stream is not released",
        STREAM_PERMIT,
        "streams.release()",
        "oldest_first",
    ),
    without(
        "a lost permit: a dropped call's response stays parked",
        "transport/client/connection/awaited.rs",
        "pending_response { «self.take(key);»",
        "is_swept",
    ),
    fault(
        "a lost count: a read is not refunded",
        INBOX,
        ("budget.bytes.refund(&inbox.account, taken)", "false"),
        "are_refunded",
    ),
    without(
        "a lost count: a closed inbox is not refunded",
        INBOX,
        "self.group.budget.bytes.close(&self.account)",
        "than_it_takes",
    ),
    without(
        "a lost count: a closed inbox keeps its window",
        INBOX,
        "«stream.release_capacity(unread)»)",
        "inbox_is_shed",
    ),
    fault(
        "a doubled count: a shed account is refunded again",
        BUDGET,
        ("if «!balance.is_closed» { balance.bytes -=", "true"),
        "unsent_reply",
    ),
    without(
        "a lost count: a refused stream stays open",
        "transport/server/connection.rs",
        "return «self.peer.calls.end()»",
        "dies_during_stop",
    ),
    fault(
        "a doubled permit: the cap on open calls is checked, and then taken",
        CALL_LIMIT,
        (
            "open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()",
            "add(open.load(Ordering::Relaxed)).inspect(|_| _ = open.fetch_add(1, Ordering::Relaxed)).is_some()",
        ),
        "their_cap",
    ),
    fault(
        "a waiting call does not notice that it is cancelled",
        "transport/client/cancellation.rs",
        ("if «self.is_due(runtime, cx)»", "false"),
        "never_sent",
    ),
    fault(
        "the frames that come with a stream's head change places",
        INBOX,
        ("[first, second]", "[second, first]"),
        "once_and_in_order",
    ),
    fault(
        "a failed upload is reset behind its queued messages",
        "transport/client/send.rs",
        ("send them all. «return Err(status)»", "return pump.end_upload(Pumped::Failed(status))"),
        "failed_upload",
    ),
    // One-way calls and the replay budget.
    in_engine(without(
        "a one-way call gives its permit back at once",
        "call/one_way.rs",
        "_ = self.keep_permit.send(permit)",
        "one_at_a_time",
    )),
    in_engine(fault(
        "the replay cap is checked, and then taken",
        "engine/replay.rs",
        (
            "self.account().fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()",
            "add(self.account().load(Ordering::Relaxed)).inspect(|_| _ = self.account().fetch_add(bytes, Ordering::Relaxed)).is_some()",
        ),
        "replay",
    )),
    in_engine(without(
        "a call's replay bytes are not returned",
        "engine/replay.rs",
        "{ «self.account().fetch_sub(self.bytes, Ordering::Relaxed);»",
        "replay",
    )),
];
