//! Admission: what a call gets on entry, and holds to its end.

use http::Request;
use retune_core::cell::Capture;
use retune_core::gate::Pass;

use super::plan::{self, Plan};
use super::{Engine, Generation, Lane, Phase, Refusal, Shared};
use crate::interceptor::{Deadline, Facts, Side, Stages, Traits};
use crate::policy::Retry;
use crate::rt::RuntimeHandle;
use crate::wire::timeout;

/// A call's generation, its plan in that, and its place in the counts.
pub(crate) struct Ticket {
    /// Declared first, so that a drained gate means released generations.
    generation: Capture<Generation>,
    pass: Pass<Lane>,
    plan: u32,
    pub(crate) traits: Traits,
    entry: Entry,
}

/// How a call has fared with its plan's limits.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Untried,
    /// The ticket holds its places.
    Passed,
    /// A stage must queue for them, or refuse the call.
    Blocked,
}

impl Engine {
    /// Admits a call and captures its generation: the call's one read of the cell.
    #[inline]
    pub(crate) fn admit(&self) -> Result<Ticket, Refusal> {
        let pass = self.gate.enter().ok_or(Refusal::Stopped)?;
        let generation = self.cell.capture();
        Ok(Ticket { generation, pass, plan: 0, traits: Traits::default(), entry: Entry::Untried })
    }
}

impl Ticket {
    #[inline]
    pub(crate) fn has_empty_policy(&self) -> bool {
        self.generation.get().is_none()
    }

    /// Finds the plan for the call's method, and works out its deadline.
    pub(crate) fn choose_plan<B>(&mut self, request: &Request<B>) -> Result<Deadline, Refusal> {
        let (path, own) = (request.uri().path(), timeout::find(request.headers()));
        self.traits = self.shared().methods.traits(path);
        self.plan = self.generation.get().map_or(0, |generation| generation.plans.find(path));
        let mut timeouts = self.plan().timeouts;
        timeouts.default.take_if(|_| own.is_some() && self.shared().side == Side::Client);
        timeouts.deadline(own, self.traits)
    }

    /// Passes the plan's limits, if that takes no waiting.
    #[inline]
    pub(crate) fn try_limits(&mut self) {
        if let Some(admission) = &self.plan().admission {
            self.entry = if admission.try_enter() { Entry::Passed } else { Entry::Blocked };
        }
    }

    /// The interceptors around the call, behind the stage for its limits if those have blocked it.
    #[inline]
    pub(crate) fn stages(&self) -> Stages<'_> {
        let Plan { stages, admission, .. } = self.plan();
        &stages[usize::from(admission.is_some() && self.entry != Entry::Blocked)..]
    }

    /// `attempt` is 0 for the call itself.
    #[inline(always)]
    pub(crate) fn facts(&self, attempt: u32, deadline: Deadline) -> Facts {
        let (traits, side, generation) = (self.traits, self.shared().side, self.number());
        Facts { traits, side, generation, attempt, deadline }
    }

    #[inline]
    pub(crate) fn plan(&self) -> &Plan {
        self.generation.get().map_or(&plan::EMPTY, |it| &it.plans.all[self.plan as usize])
    }

    /// The plan's retry policy, if the method is one that may have it.
    #[inline]
    pub(crate) fn retry(&self) -> &Retry {
        if self.traits.is_retryable() { &self.plan().retry } else { &plan::EMPTY.retry }
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.generation.number()
    }

    #[inline]
    pub(crate) fn lane(&self) -> &Lane {
        &self.pass
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.pass.shared
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &RuntimeHandle {
        &self.pass.runtime.0
    }

    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.pass.shutdown.has_reached(Phase::Cut)
    }

    #[cold]
    fn leave_limits(&self) {
        self.plan().admission.iter().for_each(|admission| admission.leave());
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.entry == Entry::Passed {
            self.leave_limits();
        }
    }
}
