//! The client's end of a connection.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::frame::PATH;
use crate::handles::{Handle, poll_end};
use crate::streams::{Shared, wake};
use crate::{Error, FlowControl, PingPong, RecvStream, SendStream, connection, ignored_settings};

#[derive(Default)]
pub struct Builder;

impl Builder {
    pub fn new() -> Self {
        Self
    }

    ignored_settings! {
        data_frame_budget(usize),
        enable_push(bool),
        initial_connection_window_size(u32),
        initial_max_send_streams(usize),
        initial_window_size(u32),
        max_frame_size(u32),
        max_header_list_size(u32),
        max_local_error_reset_streams(Option<usize>),
        max_send_buffer_size(usize),
    }

    pub async fn handshake<T: AsyncRead + AsyncWrite + Unpin, B>(
        &self,
        io: T,
    ) -> Result<(SendRequest<B>, Connection<T, B>), Error> {
        let connection = connection::Connection::new(io, true);
        Ok((
            SendRequest(connection.shared.clone(), PhantomData),
            Connection(connection, PhantomData),
        ))
    }
}

pub struct Connection<T, B>(connection::Connection<T>, PhantomData<fn(B)>);

impl<T: AsyncRead + AsyncWrite + Unpin, B> Connection<T, B> {
    pub fn max_concurrent_send_streams(&self) -> usize {
        self.0.shared.lock().max_streams as usize
    }

    pub fn set_initial_window_size(&mut self, size: u32) -> Result<(), Error> {
        self.0.set_initial_window_size(size)
    }

    pub fn ping_pong(&mut self) -> Option<PingPong> {
        self.0.ping_pong()
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin, B> Future for Connection<T, B> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_closed(cx)
    }
}

pub struct SendRequest<B>(Shared, PhantomData<fn(B)>);

impl<B> SendRequest<B> {
    pub fn send_request(
        &mut self,
        request: Request<()>,
        is_last: bool,
    ) -> Result<(ResponseFuture, SendStream<B>), Error> {
        let (mut head, ()) = request.into_parts();
        head.headers.insert(PATH, head.uri.path().parse().unwrap());
        let mut streams = self.0.lock();
        streams.error.map_or(Ok(()), Err)?;
        let id = (streams.last_id + 1) | 1;
        streams.open(id);
        streams.send_headers(id, head.headers, is_last)?;
        let handle = || Handle { shared: self.0.clone(), id };
        Ok((ResponseFuture(Some(handle())), SendStream(handle(), PhantomData)))
    }

    pub fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(self.0.lock().error.map_or(Ok(()), Err))
    }
}

impl<B> Clone for SendRequest<B> {
    fn clone(&self) -> Self {
        self.0.lock().senders += 1;
        Self(self.0.clone(), PhantomData)
    }
}

impl<B> Drop for SendRequest<B> {
    fn drop(&mut self) {
        let Some(mut streams) = self.0.lock_unless_failed() else { return };
        streams.senders -= 1;
        if streams.senders == 0 {
            wake(&mut streams.task);
        }
    }
}

pub struct ResponseFuture(Option<Handle>);

impl Future for ResponseFuture {
    type Output = Result<Response<RecvStream>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let handle = self.0.as_ref().expect("it is not polled after it is ready");
        let fields = ready!(handle.with(|stream| match stream.head.take() {
            Some(fields) => Poll::Ready(Ok(fields)),
            None =>
                poll_end(stream, cx).map_ok(|()| unreachable!("a response begins with its head")),
        }))?;
        let mut response = Response::new(RecvStream(FlowControl(self.0.take().unwrap())));
        *response.headers_mut() = fields;
        Poll::Ready(Ok(response))
    }
}
