//! Faults in the rotation of trust. Each replaces one expression of the shipped source.

use crate::switches::Switched;
use crate::transport_faults::fault;

const TRUST: &str = "transport/trust.rs";
const CONNECTION: &str = "transport/server/connection.rs";

pub const FAULTS: &[Switched] = &[
    fault(
        "trust: a handshake that crosses a replacement is not checked again",
        TRUST,
        ("!Arc::ptr_eq(&current, verified_by)", "false"),
        "crosses_a_replacement",
    ),
    fault(
        "trust: a replacement leaves open connections alone",
        TRUST,
        ("|peer| «peer.check(&authorities)»", "drop(peer)"),
        "crosses_a_replacement",
    ),
    fault(
        "trust: a replacement drains the peers that it still trusts",
        TRUST,
        ("!(self.verify)(authorities)", "true"),
        "crosses_a_replacement",
    ),
    fault(
        "trust: a sweep forgets open connections",
        TRUST,
        ("peer.strong_count() > 0", "false"),
        "crosses_a_replacement",
    ),
    fault(
        "trust: the wall clock is read only once",
        TRUST,
        ("wait.min(CLOCK_CHECK)", "wait"),
        "has_expired",
    ),
    fault(
        "trust: expiry sends GOAWAY and refuses nothing",
        TRUST,
        ("(Duration::ZERO)).await; «self.lapsed.set()»", "()"),
        "has_expired",
    ),
    fault(
        "trust: a client gets no notice of its expiry",
        CONNECTION,
        ("self.events.emit_when(Event::Drain, trust.until_notice())", "()"),
        "notice",
    ),
    fault(
        "trust: a client that connects after its notice is sent away at once",
        TRUST,
        ("(self.time_left)() <= NOTICE", "false"),
        "notice",
    ),
    fault(
        "trust: a distrusted client's requests are served until it takes GOAWAY",
        CONNECTION,
        ("self.trust.is_some_and(Trust::has_lapsed)", "false"),
        "no_request_is_served",
    ),
    fault(
        "trust: an idle connection outlives its authority",
        CONNECTION,
        ("self.events.emit_when(Event::Drain, trust.until_lapsed())", "()"),
        "idle_connection_goes_away",
    ),
];
