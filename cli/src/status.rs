//! `retune status`.

use retune::admin::proto::{GetStatusRequest, GetStatusResponse};
use serde_json::{Value as Json, json};

use crate::fleet::{Answer, Fleet, QUESTION};
use crate::output::Output;
use crate::text::{paragraph, percent, seconds, table};

pub async fn show(fleet: &Fleet, output: &mut Output) {
    let answers = fleet.ask(QUESTION, async |it| it.get_status(GetStatusRequest {}).await).await;
    let answers = answers
        .into_iter()
        .map(|Answer { address, result }| Answer { address, result: result.map(with_reports) });
    output.answers(&Vec::from_iter(answers), |status| {
        items(&status["members"]).map(member).collect()
    });
}

/// A report is read as plain JSON, since the process may be of another release.
fn with_reports(status: GetStatusResponse) -> Json {
    let mut json = json!(status);
    for (index, member) in status.members.iter().enumerate() {
        json["members"][index]["report"] = serde_json::from_str(&member.report).unwrap_or_default();
    }
    json
}

fn member(member: &Json) -> String {
    let report = &member["report"];
    let (name, side, generation) =
        (text(&member["name"]), text(&member["side"]), &report["generation"]);
    let stopped = if report["stopped"] == true { ", stopped" } else { "" };
    let open = &report["in_flight"];
    let title = format!("{name}: {side}, generation {generation}, {open} open{stopped}");

    let (origin, source) = (text(&member["origin"]), text(&member["source"]));
    let mut facts = vec![("label", text(&report["label"]))];
    facts.extend((!source.starts_with(&format!("{origin}:"))).then_some(("from", origin)));
    facts.push(("source", source));
    facts.extend(items(&member["temporary_changes"]).map(|it| ("temporary", temporary(it))));
    facts.extend(items(&report["limits"]).map(|it| ("limits", limits(it))));
    facts.extend(
        report.get("rollout").map(|it| ("rollout", rollout(it, &text(&member["rollout_verdict"])))),
    );
    let facts = facts.iter().filter(|(_, fact)| !fact.is_empty());
    let facts = facts.map(|(name, fact)| paragraph(&format!("    {name:<11}"), fact));
    paragraph("  ", &title) + &String::from_iter(facts) + &endpoints(&report["endpoints"])
}

fn temporary(change: &Json) -> String {
    let keys = Vec::from_iter(items(&change["keys"]).map(text)).join(", ");
    let keys = if keys.is_empty() { "a whole document" } else { &keys };
    format!("{keys}, for {} more", seconds(change["seconds_left"].as_f64().unwrap_or(0.0)))
}

fn limits(limits: &Json) -> String {
    let mut parts = Vec::new();
    if let Some(most) = limits["concurrency"].as_u64() {
        parts.push(format!(
            "{} of {most} running, {} waiting",
            limits["running"], limits["waiting"]
        ));
    }
    parts.extend((limits["is_auto"] == true).then(|| "auto".to_owned()));
    parts.extend(limits["rate"].as_f64().map(|rate| format!("{rate} a second")));
    parts.push(format!("{} refused", limits["refused"]));
    format!("{}: {}", text(&limits["scope"]), parts.join(", "))
}

pub fn rollout(rollout: &Json, verdict: &str) -> String {
    if !verdict.is_empty() {
        return format!("generation {} was {verdict}", rollout["generation"]);
    }
    let (generation, step, steps) = (&rollout["generation"], &rollout["step"], &rollout["steps"]);
    let share = percent(rollout["share"].as_f64().unwrap_or(0.0));
    let needs = rollout["waiting_for"].as_str().map(|it| format!(", waiting for {it}"));
    let needs = needs.unwrap_or_default();
    format!("generation {generation} has {share} of calls, step {step} of {steps}{needs}")
}

fn endpoints(endpoints: &Json) -> String {
    if items(endpoints).next().is_none() {
        return String::new();
    }
    let heading = ["ENDPOINT", "STATE", "WEIGHT", "LOAD", "FAILED", "LATENCY"].map(str::to_owned);
    let rows = Vec::from_iter([heading.to_vec()].into_iter().chain(items(endpoints).map(endpoint)));
    let errors = items(endpoints).map(|it| it["error"].as_str().map(|it| paragraph("      ", it)));
    let lines = table("    ", 2, &rows).into_iter().zip([None].into_iter().chain(errors));
    lines.map(|(line, error)| line + &error.unwrap_or_default()).collect()
}

fn endpoint(endpoint: &Json) -> Vec<String> {
    let breaker = if endpoint["breaker"] == "open" { ", breaker open" } else { "" };
    let number = |json: &Json, show: fn(f64) -> String| json.as_f64().map_or("-".to_owned(), show);
    let latency = &endpoint["latency"];
    let latency = latency["secs"].as_f64().zip(latency["nanos"].as_f64());
    vec![
        text(&endpoint["address"]),
        text(&endpoint["state"]) + breaker,
        number(&endpoint["weight"], |weight| weight.to_string()),
        text(&endpoint["load"]),
        number(&endpoint["failure_rate"], percent),
        latency.map_or("-".to_owned(), |(whole, nanos)| seconds(whole + nanos / 1e9)),
    ]
}

pub fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn text(json: &Json) -> String {
    match json {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}
