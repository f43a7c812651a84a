//! tonic's own `Channel`, over a Retune channel. tonic's can only be given a connection, so it gets
//! one in memory, whose other end is a server that forwards each call.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::{io, mem};

use futures_util::stream;
use http::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{DuplexStream, duplex};
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::{Service, service_fn};

use crate::server::UnboundServer;
use crate::wire::{Buffered, Framing};
use crate::{Channel, Error, Http2, Listener, Server};

/// What each direction of the connection buffers.
const BUFFER: usize = 64 << 10;

/// The largest limits, so that only those of the real connection apply, and a stream that nobody
/// reads stalls no other. A stream's window need not grow, since the connection has no delay.
const HTTP2: Http2 = Http2 {
    stream_window: 1 << 20,
    connection_window: u32::MAX / 2,
    max_frame_size: 64 << 10,
    max_header_list_size: 512 << 10,
};

impl Channel {
    /// tonic's own `Channel`, for a library that takes nothing else. Its calls go through this
    /// channel, with its policy, balancing and TLS.
    ///
    /// Each call also crosses an HTTP/2 connection in memory, which request extensions do not
    /// cross. The connection's tasks end once the result and its clones are dropped, and their
    /// calls have ended.
    ///
    /// As on any tonic channel, a call whose own timeout passes before the response's headers may
    /// fail with CANCELLED.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn to_tonic(&self) -> tonic::transport::Channel {
        let channel = self.clone();
        // This name is never looked up or sent on: the channel puts its own in each request.
        Endpoint::from_static("http://retune.invalid")
            .initial_stream_window_size(HTTP2.stream_window)
            .initial_connection_window_size(HTTP2.connection_window)
            .max_frame_size(HTTP2.max_frame_size)
            .http2_max_header_list_size(HTTP2.max_header_list_size)
            .connect_with_connector_lazy(service_fn(move |_| {
                ready(connect(&channel).map(TokioIo::new))
            }))
    }
}

/// A connection whose calls are forwarded to `channel` until it closes.
fn connect(channel: &Channel) -> Result<DuplexStream, Error> {
    let channel = channel.clone();
    let routes = service_fn(move |request| forward(channel.clone(), request));
    let UnboundServer { services, transport } =
        Server::builder().http2(HTTP2).keepalive(None).add_routes(routes).build()?;
    let (near, far) = duplex(BUFFER);
    // No `Server` is made, since dropping it would refuse the calls that tonic has yet to write.
    transport.start(Listener::from_stream(stream::iter([io::Result::Ok(far)])), services);
    Ok(near)
}

async fn forward(
    channel: Channel,
    mut request: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    // The extensions describe the connection in memory, and not the caller.
    request.extensions_mut().clear();
    // A channel keeps a request for retry only if all of it is there at once, as a stub's is.
    if channel.is_retryable(request.uri().path()) {
        let mut body = Buffered::new(mem::take(request.body_mut()));
        let mut framing = Framing::default();
        while !framing.is_past_one_message()
            && poll_fn(|cx| body.poll_framed(cx, &mut framing)).await.is_some()
        {}
        *request.body_mut() = body.into_boxed();
    }
    channel.to_http().call(request).await
}
