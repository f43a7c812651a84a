//! The `grpc-timeout` header: at most eight digits, then a unit.

use std::io::Write;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::Status;

use super::status;
use crate::rt::{self, Instant};

pub(crate) static HEADER: HeaderName = HeaderName::from_static("grpc-timeout");

const MAX_DIGITS: usize = 8;
const MAX_COUNT: u128 = 99_999_999;

/// The longest timeout that the header can carry.
pub(crate) const MAX: Duration = Duration::from_secs(MAX_COUNT as u64 * 3600);

const UNITS: [(u8, Duration); 6] = [
    (b'n', Duration::from_nanos(1)),
    (b'u', Duration::from_micros(1)),
    (b'm', Duration::from_millis(1)),
    (b'S', Duration::from_secs(1)),
    (b'M', Duration::from_secs(60)),
    (b'H', Duration::from_secs(3600)),
];

#[inline]
pub(crate) fn find(headers: &HeaderMap) -> Option<&HeaderValue> {
    super::headers::find(headers, &HEADER)
}

/// Reads a header value, or returns `None` if it is malformed.
pub fn parse(value: &[u8]) -> Option<Duration> {
    let (letter, digits) = value.split_last()?;
    let (_, unit) = UNITS.iter().find(|(unit, _)| unit == letter)?;
    if !(1..=MAX_DIGITS).contains(&digits.len()) {
        return None;
    }
    let next = |count: u32, digit: &u8| {
        digit.is_ascii_digit().then(|| count * 10 + u32::from(digit - b'0'))
    };
    Some(*unit * digits.iter().try_fold(0, next)?)
}

/// Uses the finest unit that fits, and rounds up so that the peer never gives up first.
pub fn encode(timeout: Duration) -> HeaderValue {
    let (count, letter) = UNITS
        .iter()
        .map(|(letter, unit)| (timeout.as_nanos().div_ceil(unit.as_nanos()), *letter))
        .find(|(count, _)| *count <= MAX_COUNT)
        .unwrap_or((MAX_COUNT, b'H'));
    let mut text = std::io::Cursor::new([0; MAX_DIGITS + 1]);
    write!(text, "{}{}", count as u32, char::from(letter)).expect("eight digits and a unit fit");
    HeaderValue::from_bytes(&text.get_ref()[..text.position() as usize])
        .expect("digits and a letter are a valid header value")
}

/// Writes the time left into a request that is about to be sent, or fails if there is none.
///
/// It is rounded up to a millisecond, which is as fine as timers are. Calls with the same timeout
/// then send the same value, which HPACK makes one byte, and a caller's own header can mostly stay.
pub(crate) fn stamp(headers: &mut HeaderMap, deadline: Option<Instant>) -> Result<(), Status> {
    let Some(deadline) = deadline else { return Ok(()) };
    let left = deadline.saturating_duration_since(rt::now());
    if left.is_zero() {
        return Err(status::deadline_exceeded());
    }
    let left = Duration::new(left.as_secs(), left.subsec_nanos().next_multiple_of(1_000_000));
    if find(headers).is_none_or(|own| parse(own.as_bytes()) != Some(left)) {
        headers.insert(&HEADER, encode(left));
    }
    Ok(())
}
