//! HTTP/2's frames, by RFC 9113 except that header fields are lines of text.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::Reason;
use http::{HeaderMap, HeaderName};

/// What a client sends before its first frame.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The field that stands for `:path`.
pub const PATH: &str = "path";

/// The stream id of a GOAWAY that refuses nothing.
pub const ANY_STREAM: u32 = u32::MAX >> 1;

const HEAD_SIZE: usize = 9;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Data {
        id: u32,
        data: Bytes,
        is_last: bool,
    },
    Headers {
        id: u32,
        fields: HeaderMap,
        is_last: bool,
    },
    Reset {
        id: u32,
        reason: Reason,
    },
    Settings {
        max_streams: Option<u32>,
        window: Option<u32>,
    },
    SettingsAck,
    Ping,
    Pong,
    GoAway {
        last_stream: u32,
    },
    WindowUpdate {
        id: u32,
        bytes: u32,
    },
    /// A frame of this length and of a type that HTTP/2 ignores.
    Unknown(usize),
}

impl Frame {
    pub fn encode(&self, into: &mut BytesMut) {
        let mut put = |kind: u8, flag: bool, id: u32, payload: &[u8]| {
            into.put_uint(payload.len() as u64, 3);
            into.put_slice(&[kind, flag.into()]);
            into.put_u32(id);
            into.put_slice(payload);
        };
        match self {
            Self::Data { id, data, is_last } => put(0, *is_last, *id, data),
            Self::Headers { id, fields, is_last } => {
                let mut lines = Vec::new();
                for (name, value) in fields {
                    lines
                        .extend([name.as_str().as_bytes(), b" ", value.as_bytes(), b"\n"].concat());
                }
                put(1, *is_last, *id, &lines);
            }
            Self::Reset { id, reason } => put(3, false, *id, &u32::from(*reason).to_be_bytes()),
            Self::Settings { max_streams, window } => {
                let mut payload = Vec::new();
                for (key, value) in
                    [(MAX_CONCURRENT_STREAMS, max_streams), (INITIAL_WINDOW_SIZE, window)]
                {
                    let Some(value) = value else { continue };
                    payload.put_u16(key);
                    payload.put_u32(*value);
                }
                put(4, false, 0, &payload);
            }
            Self::SettingsAck => put(4, true, 0, &[]),
            Self::Ping | Self::Pong => put(6, *self == Self::Pong, 0, &[0; 8]),
            Self::GoAway { last_stream } => {
                put(7, false, 0, &(u64::from(*last_stream) << 32).to_be_bytes());
            }
            Self::WindowUpdate { id, bytes } => put(8, false, *id, &bytes.to_be_bytes()),
            Self::Unknown(length) => put(0xff, false, 0, &vec![0; *length]),
        }
    }

    /// Takes the first frame from `bytes`, if all of it is there.
    pub fn decode(bytes: &mut BytesMut) -> Option<Self> {
        let length = bytes.get(..HEAD_SIZE)?.get_uint(3) as usize;
        let mut frame = (bytes.len() >= HEAD_SIZE + length)
            .then(|| bytes.split_to(HEAD_SIZE + length))?
            .freeze();
        frame.advance(3);
        let (kind, flag, id) = (frame.get_u8(), frame.get_u8() == 1, frame.get_u32());
        Some(match (kind, flag) {
            (0, is_last) => Self::Data { id, data: frame, is_last },
            (1, is_last) => Self::Headers { id, fields: decode_fields(&frame), is_last },
            (3, _) => Self::Reset { id, reason: frame.get_u32().into() },
            (4, false) => {
                let find = |key| {
                    let mut settings = frame.chunks(6).map(|mut it| (it.get_u16(), it.get_u32()));
                    settings.find(|setting| setting.0 == key).map(|setting| setting.1)
                };
                Self::Settings {
                    max_streams: find(MAX_CONCURRENT_STREAMS),
                    window: find(INITIAL_WINDOW_SIZE),
                }
            }
            (4, true) => Self::SettingsAck,
            (6, false) => Self::Ping,
            (6, true) => Self::Pong,
            (7, _) => Self::GoAway { last_stream: frame.get_u32() },
            (8, _) => Self::WindowUpdate { id, bytes: frame.get_u32() },
            _ => Self::Unknown(length),
        })
    }
}

fn decode_fields(payload: &[u8]) -> HeaderMap {
    let fields = str::from_utf8(payload).unwrap().lines().map(|line| line.split_once(' ').unwrap());
    fields
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect()
}
