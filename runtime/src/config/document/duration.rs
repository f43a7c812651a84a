//! Durations as people write them: `50ms`, `1.5s`, `1m30s`.

use std::time::Duration;

use super::Fault;
use super::tree::Value;

pub(crate) fn parse(value: &Value) -> Result<Duration, Fault> {
    let parsed = if let Value::Text(text) = value { sum_of_terms(text.trim()) } else { None };
    parsed.ok_or_else(|| {
        let reason = "expected a duration in quotes, such as \"50ms\" or \"1.5s\"; \
                      the units are `ns`, `us`, `ms`, `s`, `m`, `h`";
        Fault::new(None, reason)
    })
}

/// The shortest form that [`parse`] reads back exactly.
#[cfg(feature = "admin")]
pub(crate) fn format(length: Duration) -> String {
    const UNITS: [(&str, u128); 5] = [
        ("h", 3_600_000_000_000),
        ("m", 60_000_000_000),
        ("s", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1_000),
    ];
    let nanos = length.as_nanos();
    match UNITS.into_iter().find(|(_, size)| nanos.is_multiple_of(*size)) {
        _ if nanos == 0 => "0s".to_owned(),
        Some((unit, size)) => format!("{}{unit}", nanos / size),
        None => format!("{nanos}ns"),
    }
}

fn sum_of_terms(mut text: &str) -> Option<Duration> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = Duration::ZERO;
    loop {
        let (count, rest) = text.split_at(text.find(|character| !is_numeric(character))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        total = total.checked_add(term(count, seconds_in(unit.trim())?)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// A whole count is exact, however large.
fn term(count: &str, unit: f64) -> Option<Duration> {
    let Ok(whole) = count.parse::<u128>() else {
        return Duration::try_from_secs_f64(count.parse::<f64>().ok()? * unit).ok();
    };
    let nanos = whole.checked_mul((unit * 1e9).round() as u128)?;
    (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos))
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
