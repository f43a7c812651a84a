//! A call's attempts, and the seam to whatever carries them.

mod call_state;
mod carrier;
mod decide;
mod head;
mod history;
mod lost_to_hedge;
mod replay;
mod running;
mod schedule;

pub(crate) use self::call_state::{CallState, TicketRef};
pub(crate) use self::carrier::{Attempt, Carrier, Outgoing, WaitReason};
pub(crate) use self::head::{Head, HeadResult};
pub(crate) use self::history::History;
pub(crate) use self::lost_to_hedge::LostToHedge;
pub(crate) use self::running::is_committed;
pub(crate) use self::schedule::{FirstAttempt, resume, run};
