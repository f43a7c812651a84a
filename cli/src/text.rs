//! Lines and tables that fit 80 columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const COLUMNS: usize = 80;
const GAP: &str = "  ";

/// Whether a terminal shows it as text, and does nothing else.
pub fn is_plain(character: char) -> bool {
    matches!(character, '"' | '\'' | '\\') || character.escape_debug().len() == 1
}

/// Outside text, made safe before it is measured.
fn plain(text: &str) -> String {
    let escape = |it: char| if is_plain(it) { it.to_string() } else { it.escape_debug().collect() };
    text.chars().map(escape).collect()
}

/// `text` after `lead`, wrapped onto further lines under its own start.
pub fn paragraph(lead: &str, text: &str) -> String {
    let room = COLUMNS - lead.width();
    let (text, mut lines) = (plain(text), Vec::new());
    let mut rest = text.as_str();
    while rest.width() > room {
        let mut width = 0;
        let end = rest.find(|it: char| {
            width += it.width().unwrap_or(0);
            width > room
        });
        let Some(end) = end else { break };
        let (line, after) = rest.split_at(rest[..end].rfind(' ').map_or(end, |space| space + 1));
        lines.push(line.trim_end());
        rest = after;
    }
    lines.push(rest);
    format!("{lead}{}\n", lines.join(&format!("\n{}", " ".repeat(lead.width()))))
}

/// Each row as one line. The first `names` columns are text, and lose their middles if they must.
pub fn table(indent: &str, names: usize, rows: &[Vec<String>]) -> Vec<String> {
    let rows =
        Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|it| plain(it)))));
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let mut widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(widest));
    let room = COLUMNS - indent.len() - GAP.len() * widths.len().saturating_sub(1);
    for _ in room..widths.iter().sum() {
        let widest = widths[..names].iter_mut().max().filter(|width| **width > 1);
        widest.into_iter().for_each(|width| *width -= 1);
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let cell = shorten(cell, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if column < names { cell + &padding } else { padding + &cell }
        });
        format!("{indent}{}\n", Vec::from_iter(cells).join(GAP).trim_end())
    };
    rows.iter().map(line).collect()
}

/// Keeps mostly the end, which is what tells methods and addresses apart.
fn shorten(text: &str, width: usize) -> String {
    fn take(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let mut fits = |it: &char| room.checked_sub(it.width()?).map(|left| room = left);
        characters.take_while(|it| fits(it).is_some()).collect()
    }
    if text.width() <= width {
        return text.to_owned();
    }
    let start = take(text.chars(), width / 4);
    let end = take(text.chars().rev(), width - 1 - width / 4);
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

/// A length of time, to about two figures.
pub fn seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match seconds {
        ..0.000_995 => format!("{:.0}us", seconds * 1e6),
        ..0.009_95 => format!("{:.1}ms", seconds * 1e3),
        ..0.9995 => format!("{:.0}ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1}s"),
        ..59.5 => format!("{whole}s"),
        ..3599.5 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// A share from 0 to 1. One that is above zero never shows as zero.
pub fn percent(share: f64) -> String {
    match share {
        ..=0.0 => "0".to_owned(),
        ..0.001 => "<0.1%".to_owned(),
        ..0.0995 => format!("{:.1}%", share * 100.0),
        _ => format!("{:.0}%", share * 100.0),
    }
}
