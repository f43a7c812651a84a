//! The server's end of a connection.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Context, Poll};
use std::time::Duration;

use h2::Reason;
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::frame::PATH;
use crate::handles::{Handle, poll_reset};
use crate::streams::Shutdown;
use crate::{Error, FlowControl, PingPong, RecvStream, SendStream, connection, ignored_settings};

#[derive(Default)]
pub struct Builder;

impl Builder {
    pub fn new() -> Self {
        Self
    }

    ignored_settings! {
        data_frame_budget(usize),
        initial_connection_window_size(u32),
        initial_window_size(u32),
        max_concurrent_reset_streams(usize),
        max_concurrent_streams(u32),
        max_frame_size(u32),
        max_header_list_size(u32),
        max_pending_accept_reset_streams(usize),
        max_send_buffer_size(usize),
        reset_stream_duration(Duration),
    }

    pub fn handshake<T: AsyncRead + AsyncWrite + Unpin, B>(
        &self,
        io: T,
    ) -> impl Future<Output = Result<Connection<T, B>, Error>> + use<T, B> {
        let mut connection = connection::Connection::new(io, false);
        async {
            poll_fn(|cx| connection.poll_preface(cx)).await?;
            Ok(Connection(connection, PhantomData))
        }
    }
}

pub struct Connection<T, B>(connection::Connection<T>, PhantomData<fn(B)>);

type Accepted<B> = (Request<RecvStream>, SendResponse<B>);

impl<T: AsyncRead + AsyncWrite + Unpin, B> Connection<T, B> {
    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Accepted<B>, Error>>> {
        if self.0.poll_closed(cx)?.is_ready() {
            return Poll::Ready(None);
        }
        let mut streams = self.0.shared.lock();
        let Some(id) = streams.requests.pop_front() else { return Poll::Pending };
        let mut fields = streams.stream(id).head.take().unwrap();
        let handle = || Handle { shared: self.0.shared.clone(), id };
        let request = Request::post(fields.remove(PATH).unwrap().as_bytes());
        let mut request = request.body(RecvStream(FlowControl(handle()))).unwrap();
        *request.headers_mut() = fields;
        Poll::Ready(Some(Ok((request, SendResponse(handle(), PhantomData)))))
    }

    pub fn graceful_shutdown(&mut self) {
        let mut streams = self.0.shared.lock();
        if streams.shutdown == Shutdown::None {
            streams.go_away(Shutdown::AwaitsPong);
        }
    }

    pub fn abrupt_shutdown(&mut self, reason: Reason) {
        let mut streams = self.0.shared.lock();
        streams.fail_all(Error::LocalReset(reason));
        streams.go_away(Shutdown::Now);
    }

    pub fn has_streams(&self) -> bool {
        self.0.shared.lock().has_open_streams()
    }

    pub fn set_initial_window_size(&mut self, size: u32) -> Result<(), Error> {
        self.0.set_initial_window_size(size)
    }

    pub fn ping_pong(&mut self) -> Option<PingPong> {
        self.0.ping_pong()
    }
}

pub struct SendResponse<B>(Handle, PhantomData<B>);

impl<B> SendResponse<B> {
    pub fn send_response(
        &mut self,
        head: Response<()>,
        is_last: bool,
    ) -> Result<SendStream<B>, Error> {
        let (id, mut streams) = (self.0.id, self.0.shared.lock());
        streams.send_headers(id, head.into_parts().0.headers, is_last)?;
        streams.stream(id).handles += 1;
        Ok(SendStream(Handle { shared: self.0.shared.clone(), id }, PhantomData))
    }

    pub fn send_reset(&mut self, reason: Reason) {
        self.0.send_reset(reason);
    }

    /// As in h2, it fails between a response's head and its end.
    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reason, Error>> {
        self.0.with(|stream| match stream.error {
            None if stream.has_sent_head && !stream.has_sent_end => Poll::Ready(Err(Error::Misuse)),
            _ => poll_reset(stream, cx),
        })
    }
}
