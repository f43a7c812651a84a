//! Follows the frames that a connection reads, for what h2 knows but does not tell. It changes no
//! byte, and leaves every judgement of a frame to h2.

use std::sync::Arc;
use std::{fmt, io, mem};

use super::http2::Reason;
use crate::rt::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use crate::rt::{Mutex, lock};

const HEAD_SIZE: usize = 9;
const CLIENT_PREFACE_SIZE: usize = 24;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const MAX_HEADER_LIST_SIZE: u16 = 6;

/// How much of a SETTINGS or GOAWAY frame is looked at.
const KEPT: usize = 240;

/// h2 keeps a record for each frame until it is taken, and never frees the room for those records.
/// So a connection reads in turns, of 256 frames, 1 MiB of data or 64 KiB of headers at most.
const TURN: usize = 64 << 10;
pub(super) const FRAME_COST: usize = TURN / 256;
const DATA_BYTES_PER_COST: usize = 16;

/// How far one read may go past the frame that it is in, and so past the end of a turn.
const READ_AHEAD: usize = 8 << 10;

/// What the peer has said of the connection. Each fact is noted before h2 acts on it.
// Relaxed, all: each is a fact on its own, written by the connection's task alone.
pub(crate) struct PeerInfo {
    has_settings: AtomicBool,
    stream_limit: AtomicU32,
    header_limit: AtomicU32,
    acknowledgements: AtomicU32,
    streams_opened: AtomicU32,
    read: AtomicUsize,
    is_going_away: AtomicBool,
    go_away: Mutex<Option<GoAway>>,
}

impl PeerInfo {
    /// `None` until the peer's first SETTINGS.
    #[inline]
    pub(crate) fn stream_limit(&self) -> Option<u32> {
        self.has_settings.load(Ordering::Relaxed).then(|| self.stream_limit.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn header_limit(&self) -> usize {
        self.header_limit.load(Ordering::Relaxed) as usize
    }

    /// How many of our SETTINGS the peer has acknowledged.
    #[inline]
    pub(crate) fn acknowledgements(&self) -> u32 {
        self.acknowledgements.load(Ordering::Relaxed)
    }

    /// How many requests a client has sent. A server's replies come in any order, and are undercounted.
    #[inline]
    pub(crate) fn streams_opened(&self) -> u32 {
        self.streams_opened.load(Ordering::Relaxed)
    }

    /// What the peer's frames have cost in all the turns so far. The sum wraps.
    #[inline]
    pub(crate) fn read(&self) -> usize {
        self.read.load(Ordering::Relaxed)
    }

    /// The peer's latest GOAWAY.
    #[inline]
    pub(crate) fn go_away(&self) -> Option<GoAway> {
        self.is_going_away.load(Ordering::Relaxed).then(|| lock(&self.go_away).clone())?
    }

    fn note_settings(&self, payload: &[u8]) {
        for &[a, b, value @ ..] in payload.as_chunks::<6>().0 {
            let limit = match u16::from_be_bytes([a, b]) {
                MAX_CONCURRENT_STREAMS => &self.stream_limit,
                MAX_HEADER_LIST_SIZE => &self.header_limit,
                _ => continue,
            };
            limit.store(u32::from_be_bytes(value), Ordering::Relaxed);
        }
        self.has_settings.store(true, Ordering::Relaxed);
    }

    fn note_go_away(&self, payload: &[u8]) {
        let Some((&[a, b, c, d, code @ ..], note)) = payload.split_first_chunk::<8>() else {
            return;
        };
        let note = String::from_utf8_lossy(note).into_owned();
        // The first bit of a stream's id is reserved.
        let (last_stream, reason) =
            (u32::from_be_bytes([a & 0x7f, b, c, d]), u32::from_be_bytes(code).into());
        *lock(&self.go_away) = Some(GoAway { last_stream, reason, note });
        self.is_going_away.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GoAway {
    pub(crate) last_stream: u32,
    pub(crate) reason: Reason,
    pub(crate) note: String,
}

impl GoAway {
    /// Whether the peer objects to our pings, in the words of gRFC A8.
    pub(super) fn is_for_pings(&self) -> bool {
        self.reason == Reason::ENHANCE_YOUR_CALM && self.note == "too_many_pings"
    }
}

impl fmt::Display for GoAway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GOAWAY with {:?}", self.reason)?;
        if self.note.is_empty() { Ok(()) } else { write!(f, " and {:?}", self.note) }
    }
}

pub(crate) struct FrameObserver {
    peer_info: Arc<PeerInfo>,
    /// The head of the current frame, or as much of the next one's as has come.
    head: [u8; HEAD_SIZE],
    head_filled: usize,
    payload_left: usize,
    /// The start of a payload that is of interest.
    kept: Option<Vec<u8>>,
    awaits_preface: bool,
    highest_stream: u32,
    /// The cost of the frames that have begun in this turn.
    spent: usize,
}

impl FrameObserver {
    /// An observer of what a client reads.
    pub(crate) fn for_client() -> Self {
        Self { awaits_preface: true, ..Self::after(0) }
    }

    /// An observer of what a server reads. h2 checks the client's preface.
    pub(crate) fn for_server() -> Self {
        Self::after(CLIENT_PREFACE_SIZE)
    }

    fn after(preface: usize) -> Self {
        let peer_info = PeerInfo {
            has_settings: false.into(),
            stream_limit: u32::MAX.into(),
            header_limit: u32::MAX.into(),
            acknowledgements: 0.into(),
            streams_opened: 0.into(),
            read: 0.into(),
            is_going_away: false.into(),
            go_away: Mutex::new(None),
        };
        Self {
            peer_info: Arc::new(peer_info),
            head: [0; HEAD_SIZE],
            head_filled: 0,
            payload_left: preface,
            kept: None,
            awaits_preface: false,
            highest_stream: 0,
            spent: 0,
        }
    }

    pub(crate) fn peer_info(&self) -> Arc<PeerInfo> {
        Arc::clone(&self.peer_info)
    }

    /// How much may be read now. `None` if this turn is over.
    #[inline]
    pub(crate) fn allowance(&self) -> Option<usize> {
        (self.spent < TURN).then_some(self.payload_left + READ_AHEAD)
    }

    #[inline]
    pub(crate) fn end_turn(&mut self) {
        let read = self.peer_info.read().wrapping_add(mem::take(&mut self.spent));
        self.peer_info.read.store(read, Ordering::Relaxed);
    }

    /// Fails if a server's first bytes are not HTTP/2.
    #[inline]
    pub(crate) fn follow(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.awaits_preface {
            self.check_preface(bytes)?;
        }
        while !bytes.is_empty() {
            if self.payload_left > 0 {
                let part;
                (part, bytes) = bytes.split_at(self.payload_left.min(bytes.len()));
                self.payload_left -= part.len();
                if let Some(kept) = &mut self.kept {
                    kept.extend(part.iter().take(KEPT - kept.len()));
                }
            } else if let (0, Some((head, rest))) = (self.head_filled, bytes.split_first_chunk()) {
                (self.head, bytes) = (*head, rest);
                self.begin_frame();
            } else {
                (self.head[self.head_filled], bytes) = (bytes[0], &bytes[1..]);
                self.head_filled = (self.head_filled + 1) % HEAD_SIZE;
                if self.head_filled == 0 {
                    self.begin_frame();
                }
            }
            if self.payload_left == 0 && self.kept.is_some() {
                self.note_frame();
            }
        }
        Ok(())
    }

    #[inline]
    fn begin_frame(&mut self) {
        let [a, b, c, kind, _flags, id @ ..] = self.head;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        self.payload_left = length;
        self.spent += FRAME_COST + if kind == DATA { length / DATA_BYTES_PER_COST } else { length };
        if matches!(kind, SETTINGS | GOAWAY) {
            self.kept = Some(Vec::new());
        }
        // The first bit of a stream's id is reserved.
        let id = u32::from_be_bytes(id) & (u32::MAX >> 1);
        if kind == HEADERS && id > self.highest_stream {
            self.highest_stream = id;
            let opened = self.peer_info.streams_opened() + 1;
            self.peer_info.streams_opened.store(opened, Ordering::Relaxed);
        }
    }

    #[cold]
    fn note_frame(&mut self) {
        let payload = mem::take(&mut self.kept).unwrap_or_default();
        match self.head {
            [_, _, _, GOAWAY, ..] => self.peer_info.note_go_away(&payload),
            [_, _, _, _, flags, ..] if flags & ACK == 0 => self.peer_info.note_settings(&payload),
            _ => _ = self.peer_info.acknowledgements.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// A server begins with SETTINGS, or with GOAWAY if it turns the connection down.
    #[cold]
    fn check_preface(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = [&self.head[..self.head_filled], &bytes[..bytes.len().min(32)]].concat();
        let cause = match start[..] {
            [] | [_] | [_, _] | [_, _, _] => return Ok(()),
            [_, _, _, SETTINGS | GOAWAY, ..] if start[0] == 0 => {
                self.awaits_preface = false;
                return Ok(());
            }
            [b'H', b'T', b'T', b'P', ..] => {
                "the server speaks HTTP/1.1, and gRPC needs HTTP/2".into()
            }
            // The record of an alert or a handshake.
            [21 | 22, 3, ..] => "the server speaks TLS, and this channel does not".into(),
            _ => format!("the server does not speak HTTP/2: it began \"{}\"", start.escape_ascii()),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 0], payload].concat()
    }

    #[test]
    fn it_notes_the_same_however_the_bytes_are_split() {
        let bytes = [
            frame(SETTINGS, 0, &[0, 3, 0, 0, 0, 7, 0, 4, 0, 0, 0, 1, 0, 6, 0, 0, 1, 0]),
            frame(DATA, 0, &frame(SETTINGS, ACK, &[])),
            frame(SETTINGS, ACK, &[]),
            frame(GOAWAY, 0, &[0; 1_000]),
            frame(GOAWAY, 0, b"\0\0\0\0\0\0\0\x0btoo_many_pings"),
        ]
        .concat();
        for size in 1..=bytes.len() {
            let mut observer = FrameObserver::for_client();
            bytes.chunks(size).for_each(|part| observer.follow(part).unwrap());
            let noted = observer.peer_info();
            assert_eq!((noted.stream_limit(), noted.header_limit()), (Some(7), 256));
            assert_eq!(noted.acknowledgements(), 1);
            assert!(noted.go_away().unwrap().is_for_pings());
        }
    }

    #[test]
    fn a_turn_ends_after_so_many_frames() {
        let mut observer = FrameObserver::for_client();
        for _ in 0..256 {
            assert_eq!(observer.allowance(), Some(READ_AHEAD));
            observer.follow(&frame(SETTINGS, 0, &[])).unwrap();
        }
        assert_eq!(observer.allowance(), None);
        observer.end_turn();
        assert!(observer.allowance().is_some());
    }
}
