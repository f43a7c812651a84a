//! Checks a change with every process, and only then has each publish it.

use retune::admin::proto::change_request::Change;
use retune::admin::proto::{
    ChangeRequest, ChangeResponse, Difference, GetStatusRequest, MemberChange,
};
use serde_json::{Value as Json, json};
use tonic::{Code, Status};

use crate::fleet::{Answer, CHANGE, Fleet, Process, QUESTION};
use crate::output::{Output, to_json};
use crate::text::paragraph;

type Answers = Vec<Answer<ChangeResponse>>;

pub async fn check(fleet: &Fleet, request: &ChangeRequest, output: &mut Output) {
    output.answers(&ask_all(fleet, request, false).await, |_| "  valid\n".to_owned());
}

pub async fn preview(fleet: &Fleet, request: &ChangeRequest, output: &mut Output) {
    output.answers(&ask_all(fleet, request, false).await, |it| changes(it, ""));
}

pub async fn publish(fleet: &Fleet, request: &ChangeRequest, output: &mut Output) {
    let mut checks = ask_all(fleet, request, true).await;
    if let Some(Change::Undo(_)) = request.change {
        refuse_other_undos(&mut checks);
    }
    // A process that has had its verdict, or has died, must not keep the others' candidates running.
    let is_abort = matches!(&request.change, Some(Change::Decide(it)) if !it.promote);
    let may_begin = is_abort || checks.iter().all(|check| check.result.is_ok());
    let (mut answers, mut asked) = (Answers::new(), Vec::new());
    // One at a time, so that a failure or a rival writer stops this one at the first it meets.
    for (process, check) in fleet.0.iter().zip(checks) {
        match &check.result {
            Err(_) => answers.push(check),
            Ok(_) if !may_begin => {}
            Ok(ChangeResponse { members }) => {
                let newest = |it: &MemberChange| it.ends_rollout.unwrap_or(it.generation);
                let expected = members.iter().map(|it| (it.name.clone(), newest(it)));
                let request =
                    ChangeRequest { expected_generations: expected.collect(), ..request.clone() };
                asked.push(process.address.as_str());
                answers
                    .push(process.ask(CHANGE, async |it| it.publish(request.clone()).await).await);
                if !is_abort && answers.iter().any(|answer| answer.result.is_err()) {
                    break;
                }
            }
        }
    }
    report(fleet, &answers, &asked, &request.take_back_after, output);
    if request.guarded && may_begin {
        crate::rollout::follow(fleet, &answers, output).await;
    }
}

/// A process that missed the last change would take back an earlier one.
fn refuse_other_undos(checks: &mut Answers) {
    let keys = |check: &Answer<ChangeResponse>| {
        let members = check.result.as_ref().ok()?.members.iter();
        Some(Vec::from_iter(members.flat_map(|it| &it.differences).map(|it| it.key.clone())))
    };
    let Some((first, expected)) = checks.iter().find_map(|it| Some((&it.address, keys(it)?)))
    else {
        return;
    };
    let reason = format!("its last change is not that of {first}; compare them with --dry-run");
    for check in checks.iter_mut().filter(|check| keys(check).is_some_and(|it| it != expected)) {
        check.result = Err(Status::failed_precondition(&reason));
    }
}

async fn ask_all(fleet: &Fleet, request: &ChangeRequest, will_write: bool) -> Answers {
    let ask = async |process: &Process| {
        // A check may take long, so a quick question first finds out whether anything is there.
        let Answer { address, result } =
            process.ask(QUESTION, async |it| it.get_status(GetStatusRequest {}).await).await;
        let refusal = match result {
            Ok(status) if status.writable || !will_write => {
                return process.ask(CHANGE, async |it| it.check(request.clone()).await).await;
            }
            Ok(_) => Status::permission_denied("it is read-only, or wants a client certificate"),
            Err(failure) => failure,
        };
        Answer { address, result: Err(refusal) }
    };
    futures_util::future::join_all(fleet.0.iter().map(ask)).await
}

/// What became of one process.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Changed,
    Unchanged,
    /// It was asked to publish, and did not say that it had not.
    Unknown,
}

fn fate(answer: Option<&Answer<ChangeResponse>>, was_asked: bool) -> Fate {
    use Code::{Aborted, FailedPrecondition, InvalidArgument, NotFound, PermissionDenied};
    const REFUSALS: [Code; 5] =
        [Aborted, FailedPrecondition, InvalidArgument, NotFound, PermissionDenied];
    match answer.filter(|_| was_asked).map(|answer| &answer.result) {
        Some(Ok(it)) if it.members.iter().any(|it| it.published.is_some()) => Fate::Changed,
        Some(Err(status)) if !REFUSALS.contains(&status.code()) => Fate::Unknown,
        _ => Fate::Unchanged,
    }
}

fn report(fleet: &Fleet, answers: &Answers, asked: &[&str], lasting: &str, output: &mut Output) {
    let answer = |process: &Process| answers.iter().find(|it| it.address == process.address);
    let fate = |process: &Process| fate(answer(process), asked.contains(&process.address.as_str()));
    if output.is_json {
        let each = fleet.0.iter().map(|process| {
            let mut json = answer(process).map_or(json!({ "address": process.address }), to_json);
            let is_known = fate(process) != Fate::Unknown;
            json["changed"] = json!(is_known.then_some(fate(process) == Fate::Changed));
            json
        });
        output.print(&Json::from_iter(each).to_string());
        output.failures(answers);
    } else {
        output.answers(answers, |response| changes(response, lasting));
    }
    if !output.has_failed() {
        return;
    }
    if fleet.0.iter().all(|process| fate(process) == Fate::Unchanged) {
        return output.complain("nothing was changed anywhere");
    }
    let fates = [
        (Fate::Changed, "changed"),
        (Fate::Unknown, "may have changed"),
        (Fate::Unchanged, "not changed"),
    ];
    for (wanted, words) in fates {
        let those = fleet.0.iter().filter(|it| fate(it) == wanted).map(|it| it.address.as_str());
        let those = Vec::from_iter(those).join(", ");
        if !those.is_empty() {
            output.complain(&format!("{words}: {those}"));
        }
    }
}

fn changes(response: &ChangeResponse, lasting: &str) -> String {
    let changed = response.members.iter().filter(|it| {
        !it.differences.is_empty() || !it.verdict.is_empty() || it.ends_rollout.is_some()
    });
    let each = changed.map(|change| {
        let MemberChange { name, generation, published, verdict, .. } = change;
        let title = match (published, lasting) {
            _ if !verdict.is_empty() => format!("{name}: generation {generation} was {verdict}"),
            (Some(new), _) if change.is_rollout => format!("{name}: trying generation {new}"),
            (None, _) => format!("{name}: generation {generation} would change"),
            (Some(new), "") => format!("{name}: published generation {new}"),
            (Some(new), _) => format!("{name}: published generation {new}, for {lasting}"),
        };
        let ended = |it| paragraph("    ", &format!("this ends the rollout of generation {it}"));
        let ended = change.ends_rollout.map(ended).unwrap_or_default();
        paragraph("  ", &title) + &ended + &differences(&change.differences)
    });
    Some(String::from_iter(each)).filter(|it| !it.is_empty()).unwrap_or("  no change\n".to_owned())
}

pub fn differences(differences: &[Difference]) -> String {
    let sides = differences.iter().flat_map(|Difference { key, before, after }| {
        let line = |lead, value: &Option<String>| {
            value.as_ref().map(|value| paragraph(lead, &format!("{key} = {value}")))
        };
        [line("    - ", before), line("    + ", after)]
    });
    sides.flatten().collect()
}
