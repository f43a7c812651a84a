//! What must hold of each parser for any input. proptest and the fuzz targets both run these.

#[path = "../../../examples/live-config/canary.rs"]
mod canary;
pub mod documents;
pub mod http2_frames;
#[path = "../../../examples/live-config/registry.rs"]
mod registry;
#[path = "../../../examples/live-config/tenant.rs"]
mod tenant;

use std::time::Duration;

use retune::internals::{
    Framing, Reassembler, encode_timeout, parse_pushback, parse_target, parse_timeout,
};
use retune::{Error, Methods};
use retune_core::budget::Pushback;

pub use self::registry::registry;

/// The number that `digits` spell, if they are one or more ASCII digits and it fits.
fn number(digits: &[u8]) -> Option<u128> {
    let step = |sum: u128, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, step).filter(|_| !digits.is_empty())
}

/// A `grpc-timeout` is accepted exactly when the protocol's grammar allows it, with its value.
pub fn timeout_header(value: &[u8]) {
    let expected =
        value.split_last().filter(|(_, digits)| digits.len() <= 8).and_then(|(unit, digits)| {
            let nanos = match unit {
                b'n' => 1,
                b'u' => 1_000,
                b'm' => 1_000_000,
                b'S' => 1_000_000_000,
                b'M' => 60_000_000_000,
                b'H' => 3_600_000_000_000,
                _ => return None,
            };
            Some(number(digits)? * nanos)
        });
    assert_eq!(parse_timeout(value).map(|timeout| timeout.as_nanos()), expected);
}

/// Any duration is sent as one that is no shorter, and longer by at most 1 part in 100,000.
pub fn timeout_round_trip(timeout: Duration) {
    let wanted = timeout.min(Duration::from_secs(99_999_999 * 3600));
    let sent = parse_timeout(encode_timeout(timeout).as_bytes()).expect("our own header parses");
    assert!(
        sent >= wanted && sent - wanted <= wanted / 100_000,
        "{timeout:?} was sent as {sent:?}"
    );
}

/// A pushback is a delay only if it is a whole number of milliseconds up to a minute.
pub fn pushback(value: &[u8]) {
    let millis =
        number(value.strip_prefix(b"+").unwrap_or(value)).filter(|millis| *millis <= 60_000);
    let expected = millis
        .map_or(Pushback::Refuse, |millis| Pushback::After(Duration::from_millis(millis as u64)));
    assert_eq!(parse_pushback(value), expected);
}

/// However `stream` is cut into frames, the messages are those of a parser that sees it whole.
pub fn framing(stream: &[u8], frame_sizes: &[u8]) {
    let (mut expected, mut rest) = (Vec::new(), stream);
    while let Some((&[flag, a, b, c, d], after)) = rest.split_first_chunk()
        && let Some((payload, after)) =
            after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)
    {
        expected.push((flag != 0, payload.to_vec()));
        rest = after;
    }

    let (mut counter, mut reassembler) = (Framing::default(), Reassembler::default());
    let (mut seen, mut payload, mut unread) = (Vec::new(), 0, stream);
    for size in frame_sizes.iter().map(|size| usize::from(*size)).chain([usize::MAX]) {
        let frame = unread.split_off(..size.min(unread.len())).unwrap();
        payload += counter.feed(frame);
        reassembler
            .feed(frame, |message| seen.push((message.is_compressed(), message.bytes().to_vec())));
    }
    assert_eq!(seen, expected);
    assert_eq!(
        (counter.messages(), counter.at_boundary()),
        (expected.len() as u64, rest.is_empty())
    );
    assert_eq!(payload, stream.len() - 5 * expected.len() - rest.len().min(5));
}

/// A path is declared exactly when it is `/name(.name)*/name`, and otherwise named in the error.
pub fn method_path(path: &str) {
    let shape: String =
        path.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { 'n' } else { c }).collect();
    let mut shape = shape.into_bytes();
    shape.dedup_by(|next, previous| (*previous, *next) == (b'n', b'n'));
    let inner = shape.strip_prefix(b"/n").and_then(|rest| rest.strip_suffix(b"/n"));
    let is_valid = inner.is_some_and(|inner| inner.chunks(2).all(|pair| pair == b".n"));

    match Methods::new().idempotent(path) {
        Ok(methods) => assert!(is_valid && methods.get(path).unwrap().is_idempotent()),
        Err(Error::InvalidMethod { path: named, .. }) => assert!(!is_valid && named == path),
        Err(other) => panic!("{other}"),
    }
}

/// Any bytes are either a descriptor set or a clear error.
pub fn descriptors(bytes: &[u8]) {
    let result = Methods::from_descriptors(bytes);
    assert!(matches!(
        result,
        Ok(_) | Err(Error::InvalidDescriptors(_) | Error::InvalidMethod { .. })
    ));
}

/// A target is its entries in order, an error names the bad entry on one line, and no scheme
/// ever contradicts the channel's TLS setting.
pub fn target(text: &str, tls: bool) {
    let entries: Vec<_> = text.split(',').map(str::trim).collect();
    match parse_target(text, tls) {
        Ok(endpoints) => {
            let mut each = Vec::new();
            for (index, entry) in entries.iter().enumerate() {
                each.extend(parse_target(entry, tls).unwrap_or_else(|_| {
                    // Only an address list's scheme can complete an entry.
                    let heads_a_list = |entry: &&str| entry.to_ascii_lowercase().starts_with("ipv");
                    assert!(entries[..index].iter().any(heads_a_list));
                    parse_target(&format!("ipv6:[::1],{entry}"), tls).unwrap().split_off(1)
                }));
            }
            assert_eq!((endpoints.len(), &endpoints), (entries.len(), &each));
            let forbidden = if tls { "http://" } else { "https://" };
            assert!(!entries.iter().any(|entry| entry.to_ascii_lowercase().starts_with(forbidden)));
        }
        Err(error) => {
            assert!(!error.to_string().contains(['\n', '\r']), "{error}");
            assert!(
                matches!(&error, Error::InvalidTarget { target, .. } if entries.contains(&target.as_str()))
            );
        }
    }
}
