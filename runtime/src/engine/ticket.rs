//! Admission: what a call gets on entry, and holds to its end.

mod counting;
mod limiting;

use std::ops::Deref;

use http::{HeaderValue, Request};
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::generation::{Captured, Role};
use super::latency::micros;
use super::plan::{self, Plan};
use super::record::CallRecord;
use super::{Engine, Lane, Phase, Shared};
use crate::interceptor::{CallInfo, Deadline, MethodInfo, Side};
use crate::policy::Retry;
use crate::rt::{self, RuntimeHandle, SyncRefCell};
use crate::wire::status;

/// A call's generation, its plan in that, its record, and its part in the count of calls in flight.
pub(crate) struct Ticket {
    /// Declared first, so that a drained gate means released generations.
    generation: Captured,
    pass: Pass<Lane>,
    plan: u32,
    /// Whether any limit applies, which a call asks at most of its steps.
    has_limits: bool,
    pub(crate) traits: MethodInfo,
    deadline: Deadline,
    /// Something will read the record.
    is_recorded: bool,
    /// Only the call's own future, body or driver borrows it, and never those of its attempts.
    record: SyncRefCell<CallRecord>,
}

impl Engine {
    /// Admits a call and captures its generation: the call's one read of the cell. Fails once stop
    /// has begun.
    #[inline(always)]
    pub(crate) fn admit<B>(&self, request: &Request<B>) -> Result<Admitted, Status> {
        let Some(pass) = self.gate.enter() else {
            self.record_refusal(request.uri().path(), Code::Unavailable);
            return Err(status::stopped());
        };
        Ok(Admitted { generation: self.capture(), pass, is_recorded: self.shared.readers.any() })
    }
}

/// The start of a ticket. It is small, so that a direct call can build its ticket where that stays.
pub(crate) struct Admitted {
    generation: Captured,
    pass: Pass<Lane>,
    is_recorded: bool,
}

impl Admitted {
    /// Whether its policy is empty and nothing will read its record.
    #[inline]
    pub(crate) fn is_bare(&self) -> bool {
        self.generation.get().is_none() && !self.is_recorded
    }

    #[inline(always)]
    pub(crate) fn into_ticket(self) -> Ticket {
        Ticket {
            generation: self.generation,
            pass: self.pass,
            plan: 0,
            has_limits: false,
            traits: MethodInfo::default(),
            deadline: Deadline::default(),
            is_recorded: self.is_recorded,
            record: SyncRefCell::default(),
        }
    }
}

/// The generation and the plan.
impl Ticket {
    #[inline]
    pub(crate) fn has_empty_policy(&self) -> bool {
        self.generation.get().is_none()
    }

    /// Finds the plan for the call's method, and works out its deadline. `own` is its `grpc-timeout`.
    #[inline]
    pub(crate) fn choose_plan(
        &mut self,
        path: &str,
        own: Option<&HeaderValue>,
    ) -> Result<(), Status> {
        self.traits = self.shared().methods.traits(path);
        self.plan = self.generation.get().map_or(0, |generation| generation.plans.find(path));
        self.has_limits = self.plan().admission.is_some();
        self.is_recorded |=
            self.plan().throttle.is_some() || matches!(self.retry(), Retry::Custom(_));
        let mut timeouts = self.plan().timeouts;
        timeouts.default.take_if(|_| own.is_some() && self.shared().side == Side::Client);
        self.deadline = timeouts.deadline(own, self.traits)?;
        Ok(())
    }

    /// The deadline that the call began with. A driver keeps its own, which interceptors can shorten.
    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// `attempt` is 0 for the call itself.
    #[inline]
    pub(crate) fn info(&self, attempt: u32, deadline: Deadline) -> CallInfo {
        let (traits, side, generation) =
            (self.traits, self.shared().side, self.generation_number());
        CallInfo { traits, side, generation, attempt, deadline }
    }

    #[inline]
    pub(crate) fn plan(&self) -> &Plan {
        self.generation.get().map_or(&plan::EMPTY, |it| &it.plans.all[self.plan as usize])
    }

    /// Whether the call's interceptors need no driver. Under a layer they always do, since nothing
    /// else would wake the call when the grace of a stop runs out.
    #[inline]
    pub(crate) fn is_start_only(&self) -> bool {
        self.plan().is_start_only && self.shared().carrier.is_own
    }

    /// The plan's retry policy, if the method is one that may have it.
    #[inline]
    pub(crate) fn retry(&self) -> &Retry {
        if self.traits.is_retryable() { &self.plan().retry } else { &plan::EMPTY.retry }
    }

    #[inline]
    pub(crate) fn generation_number(&self) -> u64 {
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

    /// Whether the grace of a stop has run out.
    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.pass.shutdown.has_reached(Phase::Cut)
    }
}

/// The record.
impl Ticket {
    /// Starts the record for the engine's readers. In a rollout, it also draws the call's arm, so it
    /// comes before anything else that uses a ticket which is not [bare](Admitted::is_bare).
    #[inline]
    pub(crate) fn observe<B>(&mut self, request: &Request<B>) {
        if self.is_recorded || self.generation.split().is_some() {
            self.start_record(request);
        }
    }

    #[inline(never)]
    fn start_record<B>(&mut self, request: &Request<B>) {
        self.is_recorded = true;
        let record = &mut *self.record.borrow_mut();
        record.started = Some(rt::now());
        let is_counted = self.shared().readers.keeps_statistics();
        if is_counted || self.generation.split().is_some() {
            self.identify_method(record, request);
        }
        if let Some(split) = self.generation.split() {
            let call = record.in_trial.insert(split.trial.begin_call(record.method));
            self.generation = split.capture(call.arm);
        }
        if is_counted {
            self.count_start(record);
        }
    }

    /// Notes that a limit has turned the call away, or that it was over before it could start.
    #[cold]
    pub(crate) fn note_refused(&self) {
        self.record.borrow_mut().is_refused = true;
    }

    /// Whether the record wants to know where attempts go.
    #[inline]
    pub(crate) fn records_attempts(&self) -> bool {
        self.is_recorded && self.shared().side == Side::Client
    }

    /// Has the record filled in, with its times.
    pub(crate) fn enable_record(&mut self) {
        self.is_recorded = true;
        self.record.borrow_mut().started.get_or_insert_with(rt::now);
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.is_recorded
    }

    /// Notes how the attempts ended, before the call's interceptors can replace that.
    #[inline]
    pub(crate) fn note_attempts_ended(&self, code: Code) {
        if self.is_recorded {
            self.record.borrow_mut().attempts_code = Some(code);
        }
    }

    /// Gives the record the call's final status, unless it has one, and shows it to its readers.
    #[inline]
    pub(crate) fn finish(&self, code: impl FnOnce() -> Code) {
        if self.is_recorded {
            let record = &mut *self.record.borrow_mut();
            if record.code.is_none() {
                record.end(code());
                self.notify_readers(record);
            }
        }
    }

    pub(crate) fn record(&self) -> impl Deref<Target = CallRecord> {
        self.record.borrow_mut()
    }

    fn notify_readers(&self, record: &mut CallRecord) {
        let shared = self.shared();
        // gRFC A6: every call that a server answers with OK refills the throttle, retryable or not.
        if let Some(throttle) =
            self.plan().throttle.as_ref().filter(|_| record.has_successful_attempt())
        {
            shared.retry_tokens.refund(throttle);
        }
        if let Some(path) = record.rare.as_mut().and_then(|rare| rare.new_path.take()) {
            self.learn_method(record, &path);
        }
        if record.is_counted || record.in_trial.is_some() {
            let (role, elapsed) =
                (self.generation.get().map(|it| &it.role), micros(record.elapsed()));
            if let (Some(Role::Arm(trial)), Some(call)) = (role, record.in_trial) {
                trial.end_call(call, self.code_to_judge(record), elapsed);
            }
            if record.is_counted {
                self.count_end(record, elapsed);
            }
        }
        if let Some(read) = shared.readers.callback.get() {
            read(record);
        }
    }

    /// A cancellation is how most watches end. Were that a failure, a candidate that refused them
    /// all would look no worse.
    fn code_to_judge(&self, record: &CallRecord) -> Code {
        match record.code() {
            Code::Cancelled if record.has_headers && !self.traits.has_one_reply() => Code::Ok,
            code => code,
        }
    }

    /// The status of a direct call that is dropped before its end.
    fn code_when_dropped(&self) -> Code {
        if self.is_cut() {
            Code::Unavailable
        } else if self.deadline.has_nearly_passed() {
            Code::DeadlineExceeded
        } else {
            Code::Cancelled
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        self.finish(|| self.code_when_dropped());
        self.leave_limits();
    }
}
