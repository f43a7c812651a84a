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
        let seconds = seconds_in(unit.trim())?;
        let term = Duration::try_from_secs_f64(count.parse::<f64>().ok()? * seconds).ok()?;
        total = total.checked_add(term)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit.to_ascii_lowercase().as_str() {
        // Some tools read `M` as months.
        _ if unit == "M" => return None,
        "ns" | "nsec" | "nanosecond" | "nanoseconds" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1e-6,
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        _ => return None,
    })
}
