//! `retune top`.

use std::time::Duration;

use retune::admin::proto::{GetStatisticsRequest, StatisticsRow};
use tokio::time::MissedTickBehavior;

use crate::args::Top;
use crate::fleet::{Fleet, QUESTION};
use crate::output::Output;
use crate::text::{paragraph, percent, seconds, table};

/// What a screen shows of each process. `--once` shows every row.
const LIVE_ROWS: usize = 12;

pub async fn show(fleet: &Fleet, options: &Top, output: &mut Output) {
    let request = GetStatisticsRequest { by: options.by.clone(), seconds: options.window };
    let most = if options.once { usize::MAX } else { LIVE_ROWS };
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let answers =
            fleet.ask(QUESTION, async |it| it.get_statistics(request.clone()).await).await;
        if !options.once {
            output.clear_screen();
        }
        output.answers(&answers, |answer| rows(&answer.rows, &options.by, most));
        if options.once || output.is_closed {
            return;
        }
    }
}

/// What fails most comes first, and then what is busiest.
fn rows(rows: &[StatisticsRow], by: &str, most: usize) -> String {
    let mut rows = Vec::from_iter(rows.iter().filter(|row| row.calls + row.open > 0));
    if rows.is_empty() {
        return "  no calls\n".to_owned();
    }
    rows.sort_by_key(|row| std::cmp::Reverse((failed(row), row.calls)));
    let hidden = rows.split_off(rows.len().min(most)).len();

    let name = by.to_uppercase();
    let heading = ["MEMBER", &name, "CALLS/S", "OPEN", "FAILED", "REFUSED", "P50", "P99"];
    let heading = heading.map(str::to_owned).to_vec();
    let lines =
        table("  ", 2, &Vec::from_iter([heading].into_iter().chain(rows.iter().map(cells))));
    let mut text = lines[0].clone();
    for (line, row) in lines[1..].iter().zip(rows) {
        text += line;
        let code = |(code, calls): (&String, &u64)| format!("{code} {}", share(*calls, row));
        if !row.failures.is_empty() {
            text += &paragraph("    ", &Vec::from_iter(row.failures.iter().map(code)).join(", "));
        }
    }
    if hidden > 0 {
        text += &format!("  and {hidden} more, which --once shows\n");
    }
    text
}

fn cells(row: &&StatisticsRow) -> Vec<String> {
    let rate = if row.seconds > 0.0 { row.calls as f64 / row.seconds } else { 0.0 };
    let time = |time: Option<f64>| time.map_or("-".to_owned(), seconds);
    vec![
        row.member.clone(),
        row.name.clone(),
        format!("{rate:.*}", usize::from(rate < 10.0)),
        row.open.to_string(),
        share(failed(row), row),
        share(row.refused, row),
        time(row.p50_seconds),
        time(row.p99_seconds),
    ]
}

fn failed(row: &StatisticsRow) -> u64 {
    row.failures.values().sum()
}

fn share(calls: u64, row: &StatisticsRow) -> String {
    percent(calls as f64 / row.calls.max(1) as f64)
}
