//! Faults in the transport and the balancer, each of which must fail one of the simulation's seeds.

use crate::suite::Target;
use crate::switches::Switched;

const fn fault(
    name: &'static str,
    file: &'static str,
    (old, new): (&'static str, &'static str),
) -> Switched {
    Switched { name, file, old, new, target: Target::Simulation, hint: "" }
}

const SERVER_STREAM: &str = "transport/server/stream.rs";

pub const FAULTS: &[Switched] = &[
    fault(
        "a 4 MiB connection window",
        "transport/settings.rs",
        ("connection_window: «u32::MAX / 2»,", "4 << 20"),
    ),
    fault(
        "abandoned requests pile up behind a silent peer",
        "transport/client/connection/stream_permit.rs",
        ("write_stall.call_abandoned()", "()"),
    ),
    fault(
        "a ping only if a call is open when it falls due",
        "transport/keepalive.rs",
        (
            "«until_busy().await»;",
            "let Some(busy) = until_busy().now_or_never() else { continue }; busy",
        ),
    ),
    fault(
        "one resend for each call",
        "transport/client/send.rs",
        ("if count == «MAX_REFUSALS»", "2"),
    ),
    fault(
        "one error outweighs any number of unanswered calls",
        "balance/endpoint_stats.rs",
        ("|| «is_hung()»", "false"),
    ),
    fault(
        "a change of weight alone is not followed",
        "transport/client/subchannels.rs",
        ("Box::new(Subchannel { listed, ..*kept })", "kept"),
    ),
    fault(
        "a stream is dropped with its reply queued and its request open",
        SERVER_STREAM,
        ("if «!is_open» {", "!is_open || !has_request_ended(inbox)"),
    ),
    fault(
        "the newest stream is shed, whoever holds most",
        "transport/byte_budget.rs",
        (
            "*ranked = rank(self.weigh(holders))",
            "ranked.extend(self.weigh(holders).into_iter().max_by_key(|it| it.key.1))",
        ),
    ),
    fault(
        "an unread reply outlives its deadline",
        SERVER_STREAM,
        ("deadline.checked_add(DEADLINE_GRACE)", "None"),
    ),
];
