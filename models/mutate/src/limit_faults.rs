//! Faults in the limits. Each replaces one expression of the shipped source.

use crate::engine_faults::fault;
use crate::switches::Switched;

const PERMITS: &str = "engine/limits/permits.rs";
const KEYS: &str = "engine/limits/keys.rs";
const ADMISSION: &str = "engine/limits/admission.rs";

pub const FAULTS: &[Switched] = &[
    fault(
        "one call is admitted above the limit",
        PERMITS,
        ("word & TAKEN < self.limit(arm).into()", "word & TAKEN <= self.limit(arm).into()"),
        "every_waiter",
    ),
    fault(
        "a permit that is given back admits nobody",
        PERMITS,
        ("fetch_sub(1, Ordering::Relaxed) & «QUEUED» != 0", "0"),
        "every_waiter",
    ),
    fault(
        "a waiter misses a permit that came free as it joined",
        PERMITS,
        ("to hand out. «self.admit(&mut waiters)»", "()"),
        "every_waiter",
    ),
    fault(
        "a cancelled waiter keeps its permit",
        PERMITS,
        ("if «has_permit» { self.give_back", "false"),
        "is_cancelled_as_its_turn",
    ),
    fault(
        "a waiter that is turned away is not woken",
        PERMITS,
        (
            "waiters.answer(evicted, Waiter::Evicted)",
            "drop(waiters.by_arrival.insert(evicted, Waiter::Evicted))",
        ),
        "is_turned_away",
    ),
    fault(
        "a larger limit wakes no waiter",
        "engine/limits/mod.rs",
        ("self.changed.push(Arc::clone(&scope.limiter))", "()"),
        "grows_or_goes",
    ),
    fault(
        "an update makes new limiters",
        "engine/limits/mod.rs",
        ("for name in «wanted.iter()»", "self.by_scope.clear(); wanted.iter()"),
        "makes_room_under",
    ),
    fault(
        "a flow keeps its turn for all its calls",
        "engine/limits/queue.rs",
        ("flow.turn = «self.turn + 1.0 / flow.weight»", "0.0"),
        "comes_last",
    ),
    fault(
        "a full queue turns away the key that has least in it",
        "engine/limits/queue.rs",
        ("compare(rank(**a, x), rank(**b, y))", "compare(rank(**b, y), rank(**a, x))"),
        "is_turned_away",
    ),
    fault(
        "a key with an open call is forgotten",
        KEYS,
        ("|key: &Key| «key.open == 0»", "true"),
        "makes_room_under",
    ),
    fault(
        "a key that has spent its tokens is forgotten",
        KEYS,
        ("!key.buckets.has_debt(&key.spent, now)", "true"),
        "refills_a_key",
    ),
    fault(
        "a call that leaves the queue stays open under its key",
        KEYS,
        ("u64::from(is_refused); key.open -= «1»", "0"),
        "keyed_waiter_that_is_cancelled",
    ),
    fault(
        "a cancelled call waits until its interceptors have unwound",
        "engine/ticket/limiting.rs",
        ("if «self.0.is_queued()»", "false"),
        "have_unwound",
    ),
    fault(
        "`auto` gives a permit back at the headers and again at the end",
        ADMISSION,
        ("call.stage == Stage::PastHeaders", "false"),
        "auto_gives_back",
    ),
    fault(
        "two calls take the same tick",
        "engine/limits/auto/mod.rs",
        ("then_some(«u64::MAX»)", "due"),
        "auto_gives_back",
    ),
];
