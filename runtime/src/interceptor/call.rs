//! One logical call, as an interceptor sees it.

use std::net::SocketAddr;
use std::{fmt, mem};

use http::request::Parts;
use http::{Extensions, Request};
use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpConnectInfo;

use super::hooks::Hooks;
use crate::methods::{Method, Traits};
use crate::wire::framing::{Message, Reassembler};

/// A call on its way in. Pass it to [`Next`](crate::Next) to let it continue.
///
/// ```
/// # use retune::{Call, Interceptor, Next, Outcome};
/// struct Stamp;
///
/// impl Interceptor for Stamp {
///     async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
///         let generation = call.generation();
///         call.metadata_mut().insert("x-generation", generation.into());
///         call.on_response_message(|message| println!("{} bytes", message.bytes().len()));
///         next.run(call).await
///     }
/// }
/// ```
pub struct Call(Box<Inner>);

/// Boxed, because a call is moved half a dozen times for each interceptor.
struct Inner {
    /// Everything but the headers, which are in `metadata`.
    parts: Parts,
    metadata: MetadataMap,
    traits: Traits,
    deadline: Option<Instant>,
    generation: u64,
    hooks: Option<Box<Hooks>>,
}

impl Call {
    #[inline]
    pub(crate) fn new(
        mut parts: Parts,
        traits: Traits,
        deadline: Option<Instant>,
        generation: u64,
    ) -> Self {
        let metadata = MetadataMap::from_headers(mem::take(&mut parts.headers));
        Self(Box::new(Inner { parts, metadata, traits, deadline, generation, hooks: None }))
    }

    #[inline]
    pub(crate) fn into_request<B>(self, body: B) -> Request<B> {
        let Inner { mut parts, metadata, .. } = *self.0;
        parts.headers = metadata.into_headers();
        Request::from_parts(parts, body)
    }

    #[inline]
    pub(crate) fn take_hooks(&mut self) -> Option<Box<Hooks>> {
        self.0.hooks.take()
    }

    /// The method's path, shape and idempotency.
    pub fn method(&self) -> Method<'_> {
        self.0.traits.at(self.0.parts.uri.path())
    }

    /// The number of the generation that this call captured.
    pub fn generation(&self) -> u64 {
        self.0.generation
    }

    /// When the call's time runs out. It is fixed on entry.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }

    /// The client's address, on a server that is reached over TCP. On a client it is `None`,
    /// because each attempt picks its own endpoint after the interceptors have run.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.parts.extensions.get::<TcpConnectInfo>()?.remote_addr()
    }

    /// The request's metadata.
    pub fn metadata(&self) -> &MetadataMap {
        &self.0.metadata
    }

    /// The request's metadata, to edit. Every attempt sends the result.
    pub fn metadata_mut(&mut self) -> &mut MetadataMap {
        &mut self.0.metadata
    }

    /// The request's extensions.
    pub fn extensions(&self) -> &Extensions {
        &self.0.parts.extensions
    }

    /// The request's extensions, to pass values to inner interceptors or the handler.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.0.parts.extensions
    }

    /// Shows `observe` each encoded request message as it is read, once however many attempts
    /// send it.
    pub fn on_request_message(&mut self, observe: impl FnMut(Message<'_>) + Send + Sync + 'static) {
        self.0.hooks.get_or_insert_default().requests.push(by_message(observe));
    }

    /// Shows `observe` each encoded response message, before the caller gets it.
    pub fn on_response_message(
        &mut self,
        observe: impl FnMut(Message<'_>) + Send + Sync + 'static,
    ) {
        self.0.hooks.get_or_insert_default().responses.push(by_message(observe));
    }

    /// Lets `edit` read and change the response's headers before the caller gets them. If the
    /// call ends without any, it gets the final status's metadata, which is sent in their place.
    pub fn on_response_headers(
        &mut self,
        edit: impl FnOnce(&mut MetadataMap) + Send + Sync + 'static,
    ) {
        self.0.hooks.get_or_insert_default().headers.push(edit);
    }
}

fn by_message(mut observe: impl FnMut(Message<'_>)) -> impl FnMut(&[u8]) {
    let mut messages = Reassembler::default();
    move |frame| messages.feed(frame, &mut observe)
}

// Metadata is left out, since it often holds credentials.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("method", &self.method())
            .field("generation", &self.0.generation)
            .finish_non_exhaustive()
    }
}
