//! Peers that are not Retune: h2 alone, and frames written by hand.

use bytes::Bytes;
use futures_util::StreamExt;
use h2::client::SendRequest;
use h2::server::SendResponse;
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::link::Link;

/// A client's preface, with empty SETTINGS.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;

/// Gives each connection's far end to `serve`.
pub fn serve_bytes<F>(link: &Link, serve: impl Fn(DuplexStream) -> F + Send + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    tokio::spawn(link.listen().for_each(move |io| {
        tokio::spawn(serve(io));
        async {}
    }));
}

/// A server that announces no limits, and checks nothing that it sends.
pub fn serve_h2<F>(link: &Link, answer: fn(Request<h2::RecvStream>, SendResponse<Bytes>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    serve_bytes(link, move |io| async move {
        let mut connection = h2::server::handshake(io).await.unwrap();
        while let Some(Ok((request, respond))) = connection.accept().await {
            tokio::spawn(answer(request, respond));
        }
    });
}

/// A client that checks nothing that it sends.
pub async fn h2_client(link: &Link, builder: &h2::client::Builder) -> SendRequest<Bytes> {
    let (client, connection) = builder.handshake(link.dial().unwrap()).await.unwrap();
    tokio::spawn(connection);
    client
}

pub fn grpc_request(path: &str) -> http::request::Builder {
    Request::post(format!("http://a{path}")).header("content-type", "application/grpc")
}

pub fn grpc_response() -> http::response::Builder {
    Response::builder().header("content-type", "application/grpc")
}

/// A frame of the connection as a whole, with no flags.
pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    on_stream(0, kind, 0, payload)
}

pub fn on_stream(id: u32, kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

/// Resets a stream with CANCEL.
pub fn cancel(id: u32) -> Vec<u8> {
    on_stream(id, RST_STREAM, 0, &[0, 0, 0, 8])
}

pub fn go_away(last_id: u8, code: u8, note: &str) -> Vec<u8> {
    frame(7, &[&[0, 0, 0, last_id, 0, 0, 0, code], note.as_bytes()].concat())
}

/// Greets a client, and reads up to its first frame of this kind. `None` if it closes first.
pub async fn greet_and_read_to(io: &mut DuplexStream, wanted: u8) -> Option<()> {
    io.read_exact(&mut [0; 24]).await.ok()?;
    io.write_all(&frame(SETTINGS, &[])).await.ok()?;
    loop {
        let mut head = [0; 9];
        io.read_exact(&mut head).await.ok()?;
        let size = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        io.read_exact(&mut vec![0; size as usize]).await.ok()?;
        if head[3] == wanted {
            return Some(());
        }
    }
}
