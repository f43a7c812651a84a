//! Compression message by message. tonic decides it for a whole call, and hides what it received.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use tonic::body::Body;

/// For each message of a body in turn, whether it is compressed. Clones share the list.
#[derive(Clone, Debug, Default)]
pub struct Marks(Arc<Mutex<VecDeque<bool>>>);

impl Marks {
    /// Takes the earliest.
    pub fn next(&self) -> Option<bool> {
        self.0.lock().unwrap().pop_front()
    }
}

impl FromIterator<bool> for Marks {
    fn from_iter<I: IntoIterator<Item = bool>>(marks: I) -> Self {
        Self(Arc::new(Mutex::new(marks.into_iter().collect())))
    }
}

/// Passes `body` on as it is, and adds a mark for each of its messages.
pub fn watch(body: Body, marks: &Marks) -> Body {
    let (marks, mut unread) = (marks.clone(), BytesMut::new());
    Body::new(body.map_frame(move |frame| {
        unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        while let Some((is_compressed, _)) = next_message(&mut unread) {
            marks.0.lock().unwrap().push_back(is_compressed);
        }
        frame
    }))
}

/// Compresses the marked messages of `body` with gzip, and says so in its headers.
pub fn apply(marks: Option<&Marks>, headers: &mut HeaderMap, body: Body) -> Body {
    let Some(marks) = marks.cloned() else { return body };
    headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    let mut unread = BytesMut::new();
    Body::new(body.map_frame(move |frame| {
        frame.map_data(|data| {
            unread.extend_from_slice(&data);
            let mut sent = BytesMut::new();
            while let Some((_, message)) = next_message(&mut unread) {
                let compress = marks.next() == Some(true);
                let message = if compress { gzip(&message) } else { message };
                sent.put_u8(compress.into());
                sent.put_u32(message.len() as u32);
                sent.put(message);
            }
            sent.freeze()
        })
    }))
}

fn next_message(unread: &mut BytesMut) -> Option<(bool, Bytes)> {
    let &[flag, a, b, c, d] = unread.first_chunk()?;
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    (unread.len() >= 5 + length).then(|| {
        unread.advance(5);
        (flag == 1, unread.split_to(length).freeze())
    })
}

fn gzip(message: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap().into()
}
