//! A call's attempts, and the seam to whatever carries them.

mod admitted;
mod carrier;
mod decide;
mod head;
mod history;
mod lost_to_hedge;
mod replay;
mod running;
mod schedule;

pub(crate) use self::admitted::{Admitted, Held, Notes};
pub(crate) use self::carrier::{Attempt, Carrier, HoldUp, Outgoing};
pub(crate) use self::head::{Answer, Head};
pub(crate) use self::history::History;
pub(crate) use self::lost_to_hedge::LostToHedge;
pub(crate) use self::schedule::run;
