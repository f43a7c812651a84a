//! What the service tells of a group.

use std::time::{Duration, Instant, UNIX_EPOCH};

use tonic::Status;

use super::ledger::Ledger;
use super::operator::Operator;
use super::{proto, request};
use crate::config::document::{Fault, Node, dotted_key};
use crate::config::group::section;
use crate::config::member::Member;
use crate::engine::statistics::{GroupBy, Statistics};

const GROUPINGS: [(&str, GroupBy); 3] = [
    ("method", GroupBy::Method),
    ("endpoint", GroupBy::Endpoint),
    ("generation", GroupBy::Generation),
];

pub(super) fn status(operator: &Operator) -> Vec<proto::MemberStatus> {
    operator
        .members
        .iter()
        .zip(&*operator.ledgers())
        .map(|(it, at)| member_status(it, at))
        .collect()
}

fn member_status(member: &Member, ledger: &Ledger) -> proto::MemberStatus {
    let source = member.state().source.clone();
    let source = source.map(|(name, status)| {
        let mut status = status.borrow().clone();
        // A group's source is overridden if any member is.
        status.overridden &= status.members.get(&member.name) != Some(&ledger.generation);
        format!("{name}: {status}")
    });
    let temporary = ledger.running.layers.temporary.iter().map(|temporary| {
        let keys = temporary.edits.iter().map(|edit| dotted_key(&edit.path));
        proto::TemporaryChange {
            keys: keys.take_while(|key| !key.is_empty()).collect(),
            seconds_left: temporary.until.saturating_duration_since(Instant::now()).as_secs_f64(),
        }
    });
    let report = member.control.report();
    let verdict = report.rollout.as_ref().and_then(|rollout| rollout.verdict.as_ref());
    proto::MemberStatus {
        name: member.name.clone(),
        side: member.side().name().to_owned(),
        origin: ledger.origin().to_owned(),
        source: source.unwrap_or_default(),
        rollout_verdict: verdict.map(|verdict| verdict.to_string()).unwrap_or_default(),
        temporary_changes: temporary.collect(),
        report: serde_json::to_string(&report).unwrap_or_default(),
    }
}

pub(super) fn statistics(
    members: &[Member],
    statistics: &[Statistics],
    request: &proto::GetStatisticsRequest,
) -> Result<Vec<proto::StatisticsRow>, Status> {
    let mut groupings = GROUPINGS.into_iter();
    let found = groupings.find(|(word, _)| request.by.is_empty() || request.by == *word);
    let (_, by) = found.ok_or_else(|| {
        let words = GROUPINGS.iter().map(|(word, _)| word);
        Status::invalid_argument(Fault::unknown("grouping", &request.by, words).to_line())
    })?;
    let window =
        Duration::from_secs(if request.seconds == 0 { 60 } else { request.seconds.into() });
    let rows = members.iter().zip(statistics).flat_map(|(member, statistics)| {
        statistics.rows(by, window).into_iter().map(|row| proto::StatisticsRow {
            member: member.name.clone(),
            name: row.name,
            seconds: row.seconds,
            calls: row.calls,
            open: row.open,
            refused: row.refused,
            failures: row.failures.into_iter().map(|(code, n)| (code.to_owned(), n)).collect(),
            p50_seconds: row.p50.map(|time| time.as_secs_f64()),
            p99_seconds: row.p99.map(|time| time.as_secs_f64()),
        })
    });
    Ok(rows.collect())
}

pub(super) fn document(
    operator: &Operator,
    request: &proto::GetDocumentRequest,
) -> Result<String, Status> {
    let ledgers = operator.ledgers();
    let part = |index: usize| {
        let mut part = ledgers[index].running.layers.flatten().masked();
        ["version", "member", "$schema"].iter().for_each(|key| _ = part.remove(&[key]));
        part
    };
    let mut document = Node::default();
    if request.member.is_empty() {
        for (index, member) in operator.members.iter().enumerate() {
            *document.reach(&[section(member.side()), &member.name]) = part(index);
        }
    } else {
        document = part(request::find(&operator.members, &request.member)?);
        *document.reach(&["member"]) = Node::text(&request.member);
    }
    *document.reach(&["version"]) = serde_json::json!(1).into();
    if request.json {
        serde_json::to_string_pretty(&document).map_err(|error| Status::internal(error.to_string()))
    } else {
        Ok(document.to_toml())
    }
}

pub(super) fn history(operator: &Operator, only: &str) -> Result<Vec<proto::HistoryEntry>, Status> {
    if !only.is_empty() {
        request::find(&operator.members, only)?;
    }
    let mut entries = Vec::new();
    for (member, ledger) in operator.members.iter().zip(&*operator.ledgers()) {
        let history = ledger.history.iter().filter(|_| only.is_empty() || only == member.name);
        entries.extend(history.map(|entry| proto::HistoryEntry {
            member: member.name.clone(),
            generation: entry.generation,
            unix_time: entry.at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            seconds_ago: entry.at.elapsed().unwrap_or_default().as_secs_f64(),
            origin: entry.origin.clone(),
            differences: entry.differences.clone(),
        }));
    }
    entries.sort_by(|a, b| a.unix_time.total_cmp(&b.unix_time));
    Ok(entries)
}
