//! Promotes or aborts rollouts by hand.

use tonic::Status;

use super::proto::{ChangeRequest, ChangeResponse, Decide, MemberChange};
use super::request;
use crate::config::member::Member;

/// Says which rollouts the request is for. Each one's `generation` is its candidate's.
pub(super) fn check(
    members: &[Member],
    request: &ChangeRequest,
    Decide { member, promote }: &Decide,
) -> Result<ChangeResponse, Status> {
    let members = match member.as_str() {
        "" => members,
        name => std::slice::from_ref(&members[request::find(members, name)?]),
    };
    let running = members.iter().filter_map(|member| {
        Some(MemberChange {
            name: member.name.clone(),
            generation: member.running_rollout()?,
            verdict: (if *promote { "promoted" } else { "rolled back" }).to_owned(),
            ..MemberChange::default()
        })
    });
    let members = Vec::from_iter(running);
    let found = members.iter().map(|it| (&it.name, &it.generation));
    let expected = &request.expected_generations;
    if !expected.is_empty() && *expected != found.map(|(name, at)| (name.clone(), *at)).collect() {
        return Err(Status::aborted("overtaken: a rollout has begun or ended since the check"));
    }
    if members.is_empty() {
        return Err(Status::failed_precondition("no rollout is running"));
    }
    Ok(ChangeResponse { members })
}

pub(super) fn publish(
    members: &[Member],
    request: &ChangeRequest,
    decide: &Decide,
) -> Result<ChangeResponse, Status> {
    let mut response = check(members, request, decide)?;
    for change in &mut response.members {
        let control = &members[request::find(members, &change.name)?].control;
        let ended = if decide.promote { control.promote() } else { control.abort() };
        // The judge may still come first, and the other members' rollouts are decided all the same.
        match ended {
            Ok(generation) => change.published = Some(generation),
            Err(_) => "over before that".clone_into(&mut change.verdict),
        }
    }
    Ok(response)
}
