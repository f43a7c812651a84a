//! Checks and publishes changes to a group. All of it may block.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tonic::{Code, Status};

use super::decision;
use super::ledger::Ledger;
use super::proposal::{Change, Draft, Proposal, Terms, reject};
use super::proto::change_request::Change::Decide;
use super::proto::{ChangeRequest, ChangeResponse};
use super::request::{self, Changes};
use crate::config::Error;
use crate::config::member::{Member, discard};
use crate::{RollbackReason, Verdict};

pub(super) struct Operator {
    pub(super) members: Vec<Member>,
    /// One for each member. No factory runs under this lock.
    ledgers: Mutex<Vec<Ledger>>,
}

/// A proposal, and the index of the member that it is for.
type Proposals = Vec<(usize, Proposal)>;

impl Operator {
    pub(super) fn new(members: &[Member]) -> Self {
        let ledgers = Mutex::new(members.iter().map(|_| Ledger::default()).collect());
        Self { members: members.to_vec(), ledgers }
    }

    /// Each member's ledger, brought up to date.
    pub(super) fn ledgers(&self) -> MutexGuard<'_, Vec<Ledger>> {
        let mut ledgers = self.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        ledgers.iter_mut().zip(&self.members).for_each(|(ledger, it)| ledger.catch_up(it));
        ledgers
    }

    pub(super) fn check(
        &self,
        request: &ChangeRequest,
        is_writer: bool,
    ) -> Result<ChangeResponse, Status> {
        if let Some(Decide(decide)) = &request.change {
            return decision::check(&self.members, request, decide);
        }
        let proposals = self.propose_for(request, is_writer)?;
        let members = proposals.iter().map(|(at, it)| it.describe(&self.members[*at])).collect();
        discard(proposals);
        Ok(ChangeResponse { members })
    }

    pub(super) fn publish(
        &self,
        request: &ChangeRequest,
        origin: &str,
    ) -> Result<ChangeResponse, Status> {
        match &request.change {
            Some(Decide(decide)) => decision::publish(&self.members, request, decide),
            _ => self.commit(self.propose_for(request, true)?, origin),
        }
    }

    /// Takes back the temporary changes that have run out by `now`, or all of them if there is no
    /// `now`. Returns when the next one will.
    pub(super) fn expire(&self, now: Option<Instant>) -> Option<Instant> {
        for (index, member) in self.members.iter().enumerate() {
            let is_due = |expiry| now.is_none_or(|now| expiry <= now);
            let rollout = self.ledgers()[index].temporary_rollout();
            if let Some((trial, _)) = rollout.filter(|(_, until)| is_due(*until)) {
                // If its promotion comes first, it is a temporary change like any other.
                let aborted = Verdict::RolledBack(RollbackReason::Aborted);
                _ = member.control.engine.end_rollout(Some(&trial), aborted);
            }
            while self.ledgers()[index].running.layers.next_expiry().is_some_and(is_due) {
                let take_back = |change| {
                    let proposals =
                        self.propose(vec![(index, change)], Terms::default(), |_, _| true)?;
                    self.commit(proposals, "the end of a temporary change")
                };
                // The changes that remain may not be valid without those that have run out.
                let taken = match take_back(now.map_or(Change::Revert, Change::Expire)) {
                    Err(it) if it.code() != Code::Aborted => take_back(Change::Revert),
                    taken => taken,
                };
                match taken {
                    Ok(_) => tracing::info!(member = member.name, "took back a temporary change"),
                    Err(overtaken) if overtaken.code() == Code::Aborted => {}
                    Err(refusal) => self.let_stand(index, &refusal),
                }
            }
        }
        self.ledgers().iter().filter_map(Ledger::next_expiry).min()
    }

    fn let_stand(&self, index: usize, refusal: &Status) {
        if !self.members[index].control.is_stopped() {
            tracing::error!(error = refusal.message(), "cannot take back a temporary change");
        }
        self.ledgers()[index].keep_temporary_changes(refusal.message());
    }

    fn propose_for(&self, request: &ChangeRequest, is_writer: bool) -> Result<Proposals, Status> {
        let is_expected = |member: &Member, ledger: &Ledger| {
            let newest = member.running_rollout().unwrap_or(ledger.generation);
            request.expected_generations.get(&member.name).is_none_or(|it| *it == newest)
        };
        let changes = request::changes(request, &self.members)?;
        self.propose(changes, Terms { is_writer, ..request::terms(request)? }, is_expected)
    }

    fn propose(
        &self,
        changes: Changes,
        terms: Terms,
        is_expected: impl Fn(&Member, &Ledger) -> bool,
    ) -> Result<Proposals, Status> {
        let ledgers = self.ledgers();
        let drafts = changes.into_iter().map(|(index, change)| {
            let (member, ledger) = (&self.members[index], &ledgers[index]);
            if !is_expected(member, ledger) {
                return Err(overtaken(member, ledger));
            }
            Ok((index, Draft::new(member, ledger, change, terms)?))
        });
        let drafts: Vec<_> = drafts.collect::<Result<_, _>>()?;
        drop(ledgers);
        drafts.into_iter().map(|(at, draft)| Ok((at, draft.check(&self.members[at])?))).collect()
    }

    fn commit(&self, proposals: Proposals, origin: &str) -> Result<ChangeResponse, Status> {
        let mut ledgers = self.ledgers();
        for (index, proposal) in &proposals {
            let (member, ledger) = (&self.members[*index], &ledgers[*index]);
            if !proposal.is_based_on(member, ledger) {
                return Err(overtaken(member, ledger));
            }
            if proposal.is_too_late(member) {
                return Err(reject(member, Error::Stopped));
            }
        }
        let mut response = ChangeResponse::default();
        for (index, proposal) in proposals {
            let member = &self.members[index];
            let mut change = proposal.describe(member);
            change.published = (proposal.publish(member, &mut ledgers[index], origin))
                .map_err(|error| in_part(reject(member, error), &response))?;
            response.members.push(change);
        }
        Ok(response)
    }
}

fn overtaken(member: &Member, ledger: &Ledger) -> Status {
    if let Some(candidate) = member.running_rollout() {
        let name = &member.name;
        return Status::aborted(format!("{name}: overtaken by generation {candidate}, a rollout"));
    }
    let last = ledger.history.back().map(|entry| (entry.generation, entry.origin.as_str()));
    let (name, (generation, origin)) = (&member.name, last.unwrap_or_default());
    Status::aborted(format!("{name}: overtaken by generation {generation}, from {origin}"))
}

/// Code, a source or stop can still come between one member's publication and the next's.
fn in_part(refusal: Status, so_far: &ChangeResponse) -> Status {
    let changed = so_far.members.iter().filter(|member| member.published.is_some());
    match Vec::from_iter(changed.map(|member| member.name.as_str())).join(", ").as_str() {
        "" => refusal,
        names => Status::unknown(format!("{}, after these changed: {names}", refusal.message())),
    }
}
