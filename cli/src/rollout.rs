//! Follows the rollouts that a change has started to their verdicts.

use std::time::Duration;

use retune::admin::proto::{ChangeResponse, GetStatusRequest, GetStatusResponse};
use serde_json::{Value as Json, json};

use crate::fleet::{Answer, Fleet, Process, QUESTION};
use crate::output::Output;
use crate::status;
use crate::text::paragraph;

const POLL: Duration = Duration::from_millis(250);

struct Followed<'a> {
    process: &'a Process,
    member: String,
    generation: u64,
    /// The step that was last shown.
    step: Json,
}

/// `answers` are in the order of the fleet. The rollouts go on if the command is interrupted.
pub async fn follow(fleet: &Fleet, answers: &[Answer<ChangeResponse>], output: &mut Output) {
    let mut running = Vec::new();
    for (process, answer) in fleet.0.iter().zip(answers) {
        let started = answer.result.iter().flat_map(|it| &it.members).filter(|it| it.is_rollout);
        running.extend(started.filter_map(|it| {
            let (member, generation) = (it.name.clone(), it.published?);
            Some(Followed { process, member, generation, step: Json::Null })
        }));
    }
    while !running.is_empty() {
        let asked = running.iter().map(|followed| {
            followed.process.ask(QUESTION, async |it| it.get_status(GetStatusRequest {}).await)
        });
        let mut answers = futures_util::future::join_all(asked).await.into_iter();
        running.retain_mut(|followed| match answers.next() {
            Some(Answer { result: Ok(status), .. }) => followed.show(&status, output),
            failure => {
                output.failures(failure.as_slice());
                false
            }
        });
        tokio::time::sleep(if running.is_empty() { Duration::ZERO } else { POLL }).await;
    }
}

impl Followed<'_> {
    /// Prints each new step, and the verdict. Returns whether it still runs.
    fn show(&mut self, status: &GetStatusResponse, output: &mut Output) -> bool {
        let (address, name) = (&self.process.address, &self.member);
        let member = status.members.iter().find(|it| it.name == *name).cloned().unwrap_or_default();
        let rollout = &member.report.parse::<Json>().unwrap_or_default()["rollout"];
        let verdict = match rollout["generation"] == self.generation {
            true => member.rollout_verdict.as_str(),
            false => "followed by another rollout",
        };
        if verdict.is_empty() && rollout["step"] == self.step {
            return true;
        }
        self.step = rollout["step"].clone();
        let news = if verdict.is_empty() { &status::rollout(rollout, "") } else { verdict };
        if output.is_json {
            let json = json!({ "address": address, "member": name, "rollout": rollout });
            output.print(&json.to_string());
        }
        if !["", "promoted"].contains(&verdict) {
            output.complain(&format!("{address}: {name}: {news}"));
        } else if !output.is_json {
            output.print(&paragraph("", &format!("{address}: {name}: {news}")));
        }
        verdict.is_empty()
    }
}
