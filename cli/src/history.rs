//! `retune history`.

use retune::admin::proto::{GetHistoryRequest, HistoryEntry};

use crate::change::differences;
use crate::fleet::{Fleet, QUESTION};
use crate::output::Output;
use crate::text::{paragraph, seconds};

pub async fn show(fleet: &Fleet, member: Option<String>, output: &mut Output) {
    let request = GetHistoryRequest { member: member.unwrap_or_default() };
    let answers = fleet.ask(QUESTION, async |it| it.get_history(request.clone()).await).await;
    output.answers(&answers, |history| history.entries.iter().map(entry).collect());
}

fn entry(entry: &HistoryEntry) -> String {
    let HistoryEntry { member, generation, origin, .. } = entry;
    let ago = seconds(entry.seconds_ago.round().max(1.0)).replace(".0", "");
    paragraph("  ", &format!("{member}: generation {generation}, {ago} ago, from {origin}"))
        + &differences(&entry.differences)
}
