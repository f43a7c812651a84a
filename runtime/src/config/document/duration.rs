//! Durations as people write them: `50ms`, `1.5s`, `1m30s`.

use std::time::Duration;

use super::Fault;
use super::tree::Value;

pub(super) fn parse(value: &Value) -> Result<Duration, Fault> {
    let parsed = if let Value::Text(text) = value { sum_of_terms(text.trim()) } else { None };
    parsed.ok_or_else(|| {
        let reason = "expected a duration in quotes, such as \"50ms\" or \"1.5s\"; \
                      the units are `ns`, `us`, `ms`, `s`, `m`, `h`";
        Fault::new(None, reason)
    })
}

fn sum_of_terms(mut text: &str) -> Option<Duration> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = Duration::ZERO;
    loop {
        let (count, rest) = text.split_at(text.find(|character| !is_numeric(character))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let seconds = match unit.trim() {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        let term = Duration::try_from_secs_f64(count.parse::<f64>().ok()? * seconds).ok()?;
        total = total.checked_add(term)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}
