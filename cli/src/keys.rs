//! `retune top --by key`. A process gives each key's totals, so rates come from two looks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use retune::admin::proto::{GetStatusRequest, GetStatusResponse};
use serde::Serialize;
use serde_json::Value as Json;

use crate::fleet::{Answer, Fleet, QUESTION};
use crate::output::Output;
use crate::status::items;
use crate::text::{percent, table};

#[derive(Serialize)]
struct Row {
    member: String,
    scope: String,
    /// `None` stands for the keys that there was no room for.
    key: Option<String>,
    seconds: f64,
    calls: u64,
    open: u64,
    refused: u64,
}

/// The calls and refusals so far, by address, member, scope and key.
type Totals = BTreeMap<(String, String, String, Option<String>), (u64, u64)>;

pub async fn show(fleet: &Fleet, once: bool, output: &mut Output) {
    let mut earlier: Option<(Instant, Totals)> = None;
    loop {
        let answers =
            fleet.ask(QUESTION, async |it| it.get_status(GetStatusRequest {}).await).await;
        let (mut totals, now) = (Totals::new(), Instant::now());
        let answers = Vec::from_iter(answers.into_iter().map(|Answer { address, result }| {
            let since = |mut row: Row| {
                let name =
                    (address.clone(), row.member.clone(), row.scope.clone(), row.key.clone());
                totals.insert(name.clone(), (row.calls, row.refused));
                let (then, (calls, refused)) =
                    earlier.as_ref().and_then(|(then, it)| Some((then, it.get(&name)?)))?;
                row.seconds = (now - *then).as_secs_f64();
                row.calls = row.calls.saturating_sub(*calls);
                row.refused = row.refused.saturating_sub(*refused);
                Some(row)
            };
            let result = result.map(|it| Vec::from_iter(rows(&it).into_iter().filter_map(since)));
            Answer { address, result }
        }));
        if earlier.is_some() || answers.iter().all(|answer| answer.result.is_err()) {
            if !once {
                output.clear_screen();
            }
            output.answers(&answers, |rows| text(rows));
            if once || output.is_closed {
                return;
            }
        }
        earlier = Some((now, totals));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn rows(status: &GetStatusResponse) -> Vec<Row> {
    let mut rows = Vec::new();
    for member in &status.members {
        for limits in items(&member.report.parse::<Json>().unwrap_or_default()["limits"]) {
            rows.extend(items(&limits["busiest_keys"]).map(|key| Row {
                member: member.name.clone(),
                scope: limits["scope"].as_str().unwrap_or_default().to_owned(),
                key: key["key"].as_str().map(str::to_owned),
                seconds: 0.0,
                calls: key["calls"].as_u64().unwrap_or(0),
                open: key["open"].as_u64().unwrap_or(0),
                refused: key["refused"].as_u64().unwrap_or(0),
            }));
        }
    }
    rows
}

fn text(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "  no keys; they come from limits that have a `key`\n".to_owned();
    }
    let cells = rows.iter().map(|row| {
        let key = match row.key.as_deref() {
            None => "(the rest)",
            Some("") => "(no key)",
            Some(key) => key,
        };
        vec![
            row.member.clone(),
            row.scope.clone(),
            key.to_owned(),
            format!("{:.0}", row.calls as f64 / row.seconds),
            row.open.to_string(),
            percent(row.refused as f64 / row.calls.max(1) as f64),
        ]
    });
    let heading = ["MEMBER", "SCOPE", "KEY", "CALLS/S", "OPEN", "REFUSED"].map(str::to_owned);
    table("  ", 3, &Vec::from_iter([heading.to_vec()].into_iter().chain(cells))).concat()
}
