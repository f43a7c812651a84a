//! Reading, replacing, observing and refusing a call's messages.

use std::future::poll_fn;
use std::mem;

use http::header::CONTENT_LENGTH;
use tonic::Status;
use tonic::body::Body;

use super::{Call, Shape};
use crate::wire::framing::{self, Message, Reassembler};
use crate::wire::{Buffered, CancelHandle, Decoding, Frames, Rest};

impl Call {
    /// Waits for the whole request of a method that has one, and decodes it. The request still goes
    /// on as it came.
    ///
    /// ```
    /// # use retune::{Call, Next, Outcome};
    /// # use retune_protos::orders::Order;
    /// async fn redact(mut call: Call, next: Next<'_>) -> Outcome {
    ///     let order: Order = call.request().await?;
    ///     call.set_request(&Order { note: String::new(), ..order });
    ///     next.run(call).await
    /// }
    /// ```
    pub async fn request<T: prost::Message + Default + 'static>(&mut self) -> Result<T, Status> {
        let several = || Status::internal("`Call::request` needs a method with one request");
        if self.streams_requests() {
            return Err(several());
        }
        let decoding = self.decoding();
        let (read, handle) = self.read();
        let mut framing = read.frames.framing();
        loop {
            decoding.check_length(framing.latest_length())?;
            if framing.is_past_one_message() {
                return Err(several());
            }
            if poll_fn(|cx| {
                read.poll_more(cx, &mut handle.0).map(|it| it.map(|frame| framing.feed(frame)))
            })
            .await
            .is_none()
            {
                break;
            }
        }
        if let Rest::Ended(Err(status)) = &read.rest {
            return Err(status.clone());
        }
        let (mut messages, mut request) = (Reassembler::default(), None);
        for frame in read.frames.iter() {
            messages.feed(frame, |message| request = Some(message.under(decoding).decode()));
        }
        request.unwrap_or_else(|| Err(Status::internal("the request has no whole message")))
    }

    /// Sends `message`, uncompressed, in place of all that the request had.
    pub fn set_request(&mut self, message: &impl prost::Message) {
        self.metadata_mut().as_mut().remove(CONTENT_LENGTH);
        let (is_stream, (body, handle)) = (self.streams_requests(), self.read());
        let frame = framing::frame(&message.encode_to_vec(), false);
        body.frames = frame.clone().map(Frames::one).unwrap_or_default();
        body.end(frame.map(|_| None), &mut handle.0);
        // Watching a stream for its handle would drain it.
        handle.0.take_if(|_| is_stream);
    }

    /// Holds each request message back until `check` has passed it. An error ends the call with
    /// that status, and the message never reaches the handler or the wire.
    ///
    /// ```
    /// # use retune::{Call, Next, Outcome};
    /// # use retune_protos::orders::Order;
    /// async fn validate(mut call: Call, next: Next<'_>) -> Outcome {
    ///     call.check_request_messages(|message| match message.decode::<Order>()?.id {
    ///         0 => Err(tonic::Status::invalid_argument("an order needs an id")),
    ///         _ => Ok(()),
    ///     });
    ///     next.run(call).await
    /// }
    /// ```
    pub fn check_request_messages(
        &mut self,
        check: impl FnMut(Message<'_>) -> Result<(), Status> + Send + Sync + 'static,
    ) {
        self.changes().checks.each.push(Box::new(check));
    }

    /// Shows `observe` each encoded request message as it is read, once however many attempts
    /// send it.
    pub fn on_request_message(&mut self, observe: impl FnMut(Message<'_>) + Send + Sync + 'static) {
        self.changes().request_observers.push(by_message(observe));
    }

    /// Shows `observe` each encoded response message, before the caller gets it.
    pub fn on_response_message(
        &mut self,
        observe: impl FnMut(Message<'_>) + Send + Sync + 'static,
    ) {
        self.changes().response.observers.push(by_message(observe));
    }

    /// The largest message, after decompression, that this interceptor and those inside it decode
    /// or check. The default is 4 MiB, as tonic's is.
    pub fn set_max_message_size(&mut self, bytes: usize) {
        self.0.max_message_size = bytes;
    }

    fn streams_requests(&self) -> bool {
        matches!(self.info().traits.shape, Some(Shape::ClientStreaming | Shape::Duplex))
    }

    /// What has been read of the request. It is kept on the call, so that nothing is lost if a
    /// future that reads it is dropped.
    fn read(&mut self) -> &mut (Buffered<Body>, CancelHandle) {
        let body = mem::take(self.body_mut());
        self.changes()
            .read
            .get_or_insert_with(|| (Buffered::new(body), CancelHandle::default()).into())
            .get_mut()
    }

    pub(crate) fn decoding(&self) -> Decoding {
        Decoding::new(self.metadata().as_ref(), self.0.max_message_size)
    }
}

fn by_message(mut observe: impl FnMut(Message<'_>)) -> impl FnMut(&[u8], Decoding) {
    let mut messages = Reassembler::default();
    move |frame, decoding| messages.feed(frame, |message| observe(message.under(decoding)))
}
