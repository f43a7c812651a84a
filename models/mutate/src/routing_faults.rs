//! Faults in picking and routing. Each replaces one expression of the shipped source.

use crate::switches::Switched;
use crate::transport_faults::fault;

const POOL: &str = "transport/client/pool.rs";
const ROUTES: &str = "transport/client/routes.rs";
const CHANNEL_TASK: &str = "transport/client/channel_task.rs";

pub const FAULTS: &[Switched] = &[
    fault(
        "a race: a call publishes its table over newer endpoints",
        ROUTES,
        (
            "let needs = «lock(&self.needs)»; let routings",
            "lock(Box::leak(Box::<Mutex<Needs>>::default()))",
        ),
        "both_published",
    ),
    fault(
        "an older generation's call finds no table",
        ROUTES,
        ("=> «self.add_table(routing)»", "self.cell.capture()"),
        "both_published",
    ),
    fault(
        "calls with different weights wait in one line",
        "transport/client/queue.rs",
        ("routing_id: «waiter.options.routing().id»", "0"),
        "no_other_generation",
    ),
    fault(
        "a race: a call gives up its stream before it picks again",
        POOL,
        ("|_| true, &mut «Some(granted)»", "drop(granted); None"),
        "keep_their_turns",
    ),
    fault(
        "a candidate's call obeys the stable policy's health check",
        "balance/endpoint_stats.rs",
        ("(word ^ check.get()) & !VERDICTS == 0", "false"),
        "its_own_check",
    ),
    fault(
        "a promotion loses the candidate's verdicts",
        "balance/subchannel_states.rs",
        ("health[earlier].clone()", "first[watch].clone()"),
        "its_own_check",
    ),
    fault(
        "a dropped wake: a policy names another health check",
        POOL,
        ("drop(state); «self.wake_task.notify_one()»", "()"),
        "said_not_serving",
    ),
    fault(
        "a new channel sends its calls to the first endpoint that answers",
        CHANNEL_TASK,
        ("state.has_affinity", "false"),
        "only_so_long",
    ),
    fault(
        "a dropped wake: a new channel has waited long enough",
        CHANNEL_TASK,
        (".chain(«gathers_until»)", "None"),
        "only_so_long",
    ),
];
