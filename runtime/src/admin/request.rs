//! From a request to the change that it asks of each member.

use std::time::Instant;

use tonic::Status;

use super::proposal::{Change, Terms};
use super::proto::change_request::Change as Requested;
use super::proto::{Apply, ChangeRequest, Decide, Set, Undo};
use crate::config::document::{Document, Edit, Fault, Node, duration};
use crate::config::member::Member;
use crate::config::{Error, MAX_DOCUMENT_BYTES, group};

/// A change, and the index of the member that it is for.
pub(super) type Changes = Vec<(usize, Change)>;

pub(super) fn changes(request: &ChangeRequest, members: &[Member]) -> Result<Changes, Status> {
    match &request.change {
        None | Some(Requested::Decide(_)) => {
            Err(Status::invalid_argument("give one of `apply`, `set`, `undo` and `decide`"))
        }
        Some(Requested::Apply(apply)) => parts(apply, members),
        Some(Requested::Set(Set { member, assignments })) => {
            Ok(vec![(find(members, member)?, Change::Set(edits(assignments)?))])
        }
        Some(Requested::Undo(_)) if request.guarded || !request.take_back_after.is_empty() => {
            Err(Status::invalid_argument("an undo cannot be temporary or guarded"))
        }
        Some(Requested::Undo(Undo { member })) => Ok(vec![(find(members, member)?, Change::Undo)]),
    }
}

pub(super) fn terms(request: &ChangeRequest) -> Result<Terms, Status> {
    Ok(Terms { until: expiry(request)?, is_guarded: request.guarded, is_writer: false })
}

fn expiry(request: &ChangeRequest) -> Result<Option<Instant>, Status> {
    if request.take_back_after.is_empty() {
        return Ok(None);
    }
    let invalid = |reason| Status::invalid_argument(format!("the change's duration: {reason}"));
    let length = duration::parse(&Node::text(&request.take_back_after).value)
        .map_err(|fault| invalid(fault.to_string()))?;
    let is_in_range = !length.is_zero() && length.as_secs() <= 365 * 24 * 3600;
    let until = is_in_range.then(|| Instant::now() + length);
    until.map(Some).ok_or_else(|| invalid("it must be above zero and at most a year".to_owned()))
}

/// How the history and the log describe a request.
pub(super) fn describe(request: &ChangeRequest, peer: &str) -> String {
    let verb = match request.change {
        Some(Requested::Apply(_)) => "apply",
        Some(Requested::Undo(_)) => "undo",
        Some(Requested::Decide(Decide { promote: true, .. })) => "promote",
        Some(Requested::Decide(_)) => "abort",
        _ => "set",
    };
    match duration::parse(&Node::text(&request.take_back_after).value) {
        Ok(length) => format!("{verb} for {} by {peer}", duration::format(length)),
        Err(_) => format!("{verb} by {peer}"),
    }
}

pub(super) fn find(members: &[Member], name: &str) -> Result<usize, Status> {
    members.iter().position(|member| member.name == name).ok_or_else(|| {
        let fault = Fault::unknown("member", name, members.iter().map(|member| &member.name));
        Status::not_found(fault.to_line())
    })
}

fn edits(assignments: &[String]) -> Result<Vec<Edit>, Status> {
    let bytes: usize = assignments.iter().map(String::len).sum();
    if !(1..=1000).contains(&assignments.len()) || bytes > MAX_DOCUMENT_BYTES {
        return Err(Status::invalid_argument("give 1 to 1000 assignments, of at most 1 MiB"));
    }
    let parsed = assignments.iter().zip(1..).map(|(assignment, number)| {
        let invalid = |it: Fault| format!("assignment {number}: {}", it.to_line());
        Edit::parse(assignment).map_err(invalid).map_err(Status::invalid_argument)
    });
    parsed.collect()
}

fn parts(Apply { document, member }: &Apply, members: &[Member]) -> Result<Changes, Status> {
    let invalid = |error: Error| Status::invalid_argument(error.into_public().to_string());
    let document = Document::parse(document).map_err(invalid)?;
    if group::is_for_a_group(&document) {
        let parts = group::split(&document, members).map_err(invalid)?;
        let only = (!member.is_empty()).then(|| find(members, member)).transpose()?;
        let changes = parts.into_iter().map(Change::Apply).enumerate();
        return Ok(changes.filter(|(index, _)| only.is_none_or(|only| only == *index)).collect());
    }
    let named = document.root.field("member").map_err(|it| invalid(document.explain(&it)))?;
    let index = match (Some(member.as_str()).filter(|it| !it.is_empty()).or(named), members) {
        (Some(name), _) => find(members, name)?,
        (None, [_]) => 0,
        (None, _) => {
            let reason = "this is one member's document, so say whose, with `member` or `--member`";
            let names = members.iter().map(|member| &member.name);
            return Err(Status::invalid_argument(
                Fault::new(None, reason).offering(names).to_line(),
            ));
        }
    };
    Ok(vec![(index, Change::Apply(document))])
}
