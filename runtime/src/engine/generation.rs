//! What the cell holds.

use std::sync::Arc;

use retune_core::cell::{Capture, Cell};

use super::arm::Arm;
use super::plan::Plans;
use super::rollout::Trial;
use super::statistics::CountersSlot;
use crate::error::Error;
use crate::policy::Valid;

/// A published policy, and what follows from it for each method. The empty policy needs none,
/// except in a rollout.
pub(super) struct Generation {
    pub(super) number: u64,
    pub(super) policy: Valid,
    pub(super) plans: Plans,
    pub(super) counters: CountersSlot,
    pub(super) role: Role,
    /// Lets updates see that calls still hold the generation. It is declared last, so that it
    /// outlives the interceptors.
    pub(super) _alive: Arc<()>,
}

pub(super) enum Role {
    /// Every call gets it.
    Only,
    /// It stands in the cell for a rollout, with the stable number and policy, and no plans. A call
    /// swaps it for one of its arms at once, and so never holds the other.
    Split(Box<Split>),
    /// It is one arm of this rollout.
    Arm(Arc<Trial>),
}

pub(super) struct Split {
    pub(super) trial: Arc<Trial>,
    /// Cells that never change, for the sake of their lanes.
    pub(super) arms: [Cell<Generation>; 2],
}

impl Split {
    #[inline]
    pub(super) fn capture(&self, arm: Arm) -> Captured {
        Captured(self.arms[arm as usize].capture())
    }
}

/// One read of a cell.
pub(super) struct Captured(pub(super) Capture<Generation>);

impl Captured {
    /// `None` for the empty policy.
    #[inline]
    pub(super) fn get(&self) -> Option<&Generation> {
        self.0.get()
    }

    /// The generation's number. For a rollout, it is the stable one's.
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.get().map_or_else(|| self.0.number(), |generation| generation.number)
    }

    /// The number that the next publication gets, if this was read from the engine's own cell.
    pub(super) fn next_number(&self) -> u64 {
        self.0.number() + 1
    }

    #[inline]
    pub(super) fn split(&self) -> Option<&Split> {
        let Role::Split(split) = &self.get()?.role else { return None };
        Some(split)
    }

    pub(super) fn require_stable(&self, expected: u64) -> Result<(), Error> {
        if self.number() == expected { Ok(()) } else { Err(Error::Superseded { expected }) }
    }
}
