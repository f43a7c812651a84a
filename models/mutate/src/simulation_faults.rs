//! Faults in the transport and the balancer, each of which must fail one of the simulation's seeds.

use crate::faults::Fault;
use crate::suite::Target;

const fn fault(name: &'static str, file: &'static str, edits: &'static [(&str, &str)]) -> Fault {
    Fault { name, file, edits, targets: &[Target::Simulation], hint: "" }
}

const SERVER_STREAM: &str = "runtime/src/transport/server/stream.rs";

pub const SIMULATION_FAULTS: &[Fault] = &[
    fault(
        "a 4 MiB connection window",
        "runtime/src/transport/settings.rs",
        &[("connection_window: u32::MAX / 2,", "connection_window: 4 << 20,")],
    ),
    fault(
        "abandoned requests pile up behind a silent peer",
        "runtime/src/transport/client/connection/stream_permit.rs",
        &[("write_stall.call_abandoned();", "")],
    ),
    fault(
        "a ping only if a call is open when it falls due",
        "runtime/src/transport/keepalive.rs",
        &[("until_busy().await;", "if until_busy().now_or_never().is_none() { continue; }")],
    ),
    fault(
        "one resend for each call",
        "runtime/src/transport/client/resend.rs",
        &[("MAX_REFUSALS: u32 = 32;", "MAX_REFUSALS: u32 = 2;")],
    ),
    fault(
        "one error outweighs any number of unanswered calls",
        "runtime/src/balance/endpoint_stats.rs",
        &[(" || is_hung()", "")],
    ),
    fault(
        "a change of weight alone is not followed",
        "runtime/src/transport/client/subchannels.rs",
        &[("Box::new(Subchannel { listed, ..*kept })", "kept")],
    ),
    fault(
        "a stream is dropped with its reply queued and its request open",
        SERVER_STREAM,
        &[("if !is_open {", "if !is_open || !has_request_ended(inbox) {")],
    ),
    fault(
        "the newest stream is shed, whoever holds most",
        "runtime/src/transport/byte_budget.rs",
        &[(
            "*ranked = rank(self.weigh(holders));",
            "ranked.extend(self.weigh(holders).into_iter().max_by_key(|it| it.key.1));",
        )],
    ),
    fault(
        "an unread reply outlives its deadline",
        SERVER_STREAM,
        &[("deadline.checked_add(DEADLINE_GRACE)", "None::<Instant>")],
    ),
];
