//! The transport's own reading of HTTP/2 frames, against a reader that sees all the bytes at once.

use retune::internals::{ObservedFrames, ObservedGoAway, observe_frames};

// RFC 9113, sections 3.4, 6.1, 6.2, 6.5 and 6.8.
const CLIENT_PREFACE_SIZE: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const MAX_CONCURRENT_STREAMS: usize = 3;
const MAX_HEADER_LIST_SIZE: usize = 6;

// The observer's own bounds: on what it keeps of a payload, on a turn, and on one read.
const KEPT: usize = 240;
const TURN: usize = 64 << 10;
const READ_AHEAD: usize = 8 << 10;

/// However `bytes` are cut into reads, the observer reports what the whole of them say.
pub fn check(on_client: bool, bytes: &[u8], read_sizes: &[u8]) {
    let expected = read_whole(on_client, bytes);
    let mut unread = bytes;
    let sizes = read_sizes.iter().map(|size| usize::from(*size)).chain([usize::MAX]);
    let cut = sizes.map(|size| unread.split_off(..size.min(unread.len())).unwrap()).collect();
    for reads in [vec![bytes], bytes.chunks(1).collect(), cut] {
        match (observe_frames(on_client, &reads), &expected) {
            (Ok(observed), Ok(expected)) => assert_eq!(observed, *expected),
            (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
            (observed, _) => panic!("observed {observed:?}, and expected {expected:?}"),
        }
    }
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

/// An error is the words that the refusal of a server's first bytes must have.
fn read_whole(on_client: bool, bytes: &[u8]) -> Result<ObservedFrames, &'static str> {
    if on_client {
        match bytes {
            [0, _, _, SETTINGS | GOAWAY, ..] => {}
            [b'H', b'T', b'T', b'P', ..] => return Err("speaks HTTP/1.1"),
            [21 | 22, 3, _, _, ..] => return Err("speaks TLS"),
            [_, _, _, _, ..] => return Err("does not speak HTTP/2"),
            _ => {}
        }
    }

    let mut seen = ObservedFrames { header_limit: u32::MAX as usize, ..Default::default() };
    let mut next = if on_client { 0 } else { CLIENT_PREFACE_SIZE };
    let mut highest_stream = 0;
    while let Some(head) = bytes.get(next..next + 9) {
        let (start, length, kind, flags) = (next + 9, number(&head[..3]), head[3], head[4]);
        next = start + length;
        seen.cost += 256 + if kind == DATA { length / 16 } else { length };
        let stream = number(&head[5..]) % (1 << 31);
        if kind == HEADERS && stream > highest_stream {
            highest_stream = stream;
            seen.streams_opened += 1;
        }
        let Some(payload) = bytes.get(start..next) else { break };
        let payload = &payload[..length.min(KEPT)];
        match kind {
            SETTINGS if flags & ACK != 0 => seen.acknowledgements += 1,
            SETTINGS => read_settings(payload, &mut seen),
            GOAWAY if length >= 8 => {
                seen.go_away = Some(ObservedGoAway {
                    last_stream: (number(&payload[..4]) % (1 << 31)) as u32,
                    code: number(&payload[4..8]) as u32,
                    note: String::from_utf8_lossy(&payload[8..]).into_owned(),
                });
            }
            _ => {}
        }
    }
    seen.allowance = (seen.cost < TURN).then(|| next.saturating_sub(bytes.len()) + READ_AHEAD);
    Ok(seen)
}

fn read_settings(payload: &[u8], seen: &mut ObservedFrames) {
    seen.stream_limit.get_or_insert(u32::MAX);
    for setting in payload.chunks_exact(6) {
        match (number(&setting[..2]), number(&setting[2..])) {
            (MAX_CONCURRENT_STREAMS, limit) => seen.stream_limit = Some(limit as u32),
            (MAX_HEADER_LIST_SIZE, limit) => seen.header_limit = limit,
            _ => {}
        }
    }
}
