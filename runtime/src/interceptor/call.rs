//! One logical call, as an interceptor sees it.

use std::cell::Cell;
use std::net::SocketAddr;
use std::{fmt, mem};

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Request};
use sync_wrapper::SyncWrapper;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use super::{
    Checks, Deadline, EndpointLog, Method, MethodInfo, Observers, ResponseHooks, Side, peer,
};
use crate::rt::{Instant, PooledBox, Spare};
use crate::wire::{Buffered, CancelHandle, DEFAULT_LIMIT};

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
pub struct Call(pub(super) PooledBox<Contents>);

pub(super) struct Contents {
    /// Everything but the headers, which are in `metadata`.
    parts: Parts,
    metadata: MetadataMap,
    pub(super) body: SyncWrapper<Body>,
    info: CallInfo,
    pub(super) max_message_size: usize,
    changes: Option<Box<Changes>>,
}

/// What the engine knows of a call, besides its request.
#[derive(Clone, Copy)]
pub(crate) struct CallInfo {
    pub(crate) traits: MethodInfo,
    pub(crate) side: Side,
    pub(crate) generation: u64,
    pub(crate) attempt: u32,
    pub(crate) deadline: Deadline,
}

thread_local!(static SPARE: Spare<Contents> = const { Cell::new(None) });

/// What one interceptor has asked for. It takes effect when the interceptor calls `next`.
#[derive(Default)]
pub(crate) struct Changes {
    /// The request's body, once it has been read from or replaced. Only a stub's body has a
    /// cancellation handle.
    pub(super) read: Option<SyncWrapper<(Buffered<Body>, CancelHandle)>>,
    pub(crate) checks: Checks,
    pub(crate) request_observers: Observers,
    pub(crate) response: ResponseHooks,
    pub(crate) deadline: Option<Instant>,
    pub(crate) endpoint_log: Option<EndpointLog>,
    /// The message that `Next::reply` answers with.
    pub(super) reply: Option<Bytes>,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(request: Request<Body>, info: CallInfo) -> Self {
        let (mut parts, body) = request.into_parts();
        Self(PooledBox::new(&SPARE, || {
            let metadata = MetadataMap::from_headers(mem::take(&mut parts.headers));
            let (body, max_message_size) = (body.into(), DEFAULT_LIMIT);
            Contents { parts, metadata, body, info, max_message_size, changes: None }
        }))
    }

    #[inline(always)]
    pub(crate) fn into_request<B>(self, wrap: impl FnOnce(Body) -> B) -> Request<B> {
        self.0.into_inner(&SPARE, |Contents { mut parts, metadata, body, .. }| {
            parts.headers = metadata.into_headers();
            Request::from_parts(parts, wrap(body.into_inner()))
        })
    }

    #[inline]
    pub(crate) fn info(&self) -> &CallInfo {
        &self.0.info
    }

    pub(crate) fn body_mut(&mut self) -> &mut Body {
        self.0.body.get_mut()
    }

    pub(crate) fn changes(&mut self) -> &mut Changes {
        self.0.changes.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn has_changes(&self) -> bool {
        self.0.changes.is_some()
    }

    /// Takes all the changes but a reply, which goes on to the terminal.
    pub(crate) fn take_changes(&mut self) -> Changes {
        let mut changes = *self.0.changes.take().unwrap_or_default();
        if let Some((read, mut handle)) = changes.read.take().map(SyncWrapper::into_inner) {
            handle.drop_unless_from_stub(self.extensions());
            *self.body_mut() = handle.attach_to(read);
        }
        if let Some(reply) = changes.reply.take() {
            self.changes().reply = Some(reply);
        }
        changes.response.limit = self.0.max_message_size;
        changes
    }

    #[inline]
    pub(crate) fn reply(&self) -> Option<&Bytes> {
        self.0.changes.as_ref()?.reply.as_ref()
    }

    /// The method's path, shape and idempotency.
    pub fn method(&self) -> Method<'_> {
        self.info().traits.at(self.0.parts.uri.path())
    }

    /// The number of the generation that this call captured.
    pub fn generation(&self) -> u64 {
        self.info().generation
    }

    /// Which attempt an attempt interceptor is around, from 1. For other interceptors it is 0.
    pub fn attempt(&self) -> u32 {
        self.info().attempt
    }

    /// When the call's time runs out.
    pub fn deadline(&self) -> Option<Instant> {
        self.info().deadline.current
    }

    /// Ends the call by `deadline`, whatever its shape, unless it must end sooner. A client tells
    /// the server.
    pub fn limit_deadline(&mut self, deadline: impl Into<Instant>) {
        self.0.info.deadline.shorten(Some(deadline.into()));
        self.changes().deadline = self.info().deadline.whole;
    }

    /// The client's address, on a server that is reached over TCP. A client has
    /// [`endpoints`](Self::endpoints) instead.
    pub fn peer(&self) -> Option<SocketAddr> {
        peer::address(self.extensions())
    }

    /// The certificates that the client presented, leaf first, on a server with mutual TLS.
    #[cfg(feature = "tls")]
    pub fn peer_certs(
        &self,
    ) -> Option<std::sync::Arc<Vec<rustls::pki_types::CertificateDer<'static>>>> {
        peer::TlsInfo::of(self.extensions())?.certificates
    }

    /// The names in the client's certificate, on a server with mutual TLS. The certificate is
    /// parsed once for each connection.
    #[cfg(feature = "tls")]
    pub fn peer_identity(&self) -> Option<peer::PeerIdentity> {
        peer::identity(self.extensions())
    }

    /// Where a client's attempts go. Each picks its endpoint after the interceptors have passed the
    /// call on, so read the result once `next.run` has returned.
    pub fn endpoints(&mut self) -> EndpointLog {
        self.changes().endpoint_log.get_or_insert_default().clone()
    }

    /// The request's metadata.
    #[inline]
    pub fn metadata(&self) -> &MetadataMap {
        &self.0.metadata
    }

    /// The request's metadata, to edit. Every attempt sends the result.
    #[inline]
    pub fn metadata_mut(&mut self) -> &mut MetadataMap {
        &mut self.0.metadata
    }

    /// The request's extensions.
    #[inline]
    pub fn extensions(&self) -> &Extensions {
        &self.0.parts.extensions
    }

    /// The request's extensions, to pass values to inner interceptors or the handler.
    #[inline]
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.0.parts.extensions
    }

    /// Lets `edit` read and change the response's headers before the caller gets them. If the
    /// call ends without any, it gets the final status's metadata, which is sent in their place.
    pub fn on_response_headers(
        &mut self,
        edit: impl FnOnce(&mut MetadataMap) + Send + Sync + 'static,
    ) {
        self.changes().response.header_edits.push(Box::new(edit));
    }
}

// Metadata is left out, since it often holds credentials.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("method", &self.method())
            .field("generation", &self.generation())
            .finish_non_exhaustive()
    }
}
