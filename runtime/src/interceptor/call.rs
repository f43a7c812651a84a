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
use tonic::transport::server::TcpConnectInfo;

use super::hooks::{ResponseHooks, Taps};
use super::messages::Checks;
use super::method::{Method, Traits};
use super::side::Side;
use crate::rt::Instant;
use crate::wire::buffered::Buffered;
use crate::wire::decoding;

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
pub struct Call(Box<Option<Contents>>);

/// Boxed, because a call is moved half a dozen times for each interceptor.
pub(super) struct Contents {
    /// Everything but the headers, which are in `metadata`.
    parts: Parts,
    metadata: MetadataMap,
    pub(super) body: SyncWrapper<Body>,
    facts: Facts,
    pub(super) max_message_size: usize,
    wishes: Option<Box<Wishes>>,
}

/// What the engine knows of a call, besides its request.
pub(crate) struct Facts {
    pub(crate) traits: Traits,
    pub(crate) side: Side,
    pub(crate) generation: u64,
    pub(crate) attempt: u32,
    pub(crate) deadline: Option<Instant>,
    /// Later than `deadline` where that lasts only until the response's headers.
    pub(crate) whole_deadline: Option<Instant>,
}

thread_local! {
    /// The box of the last call that this thread passed on, for its next. Most calls get through
    /// their interceptors in one poll, so one is enough.
    static SPARE: Cell<Option<Box<Option<Contents>>>> = const { Cell::new(None) };
}

/// What one interceptor has asked for. It takes effect when that passes the call on.
#[derive(Default)]
pub(crate) struct Wishes {
    /// The request's body, once it has been read from or replaced.
    pub(super) read: Option<SyncWrapper<Buffered<Body>>>,
    pub(crate) checks: Checks,
    pub(crate) request_taps: Taps,
    pub(crate) response: ResponseHooks,
    pub(crate) deadline: Option<Instant>,
    /// The message that `Next::reply` answers with.
    pub(super) answer: Option<Bytes>,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(request: Request<Body>, facts: Facts) -> Self {
        let mut boxed = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let (mut parts, body) = request.into_parts();
        let metadata = MetadataMap::from_headers(mem::take(&mut parts.headers));
        let (body, max_message_size) = (body.into(), decoding::DEFAULT_LIMIT);
        boxed.get_or_insert(Contents {
            parts,
            metadata,
            body,
            facts,
            max_message_size,
            wishes: None,
        });
        Self(boxed)
    }

    #[inline(always)]
    pub(crate) fn into_request<B>(mut self, wrap: impl FnOnce(Body) -> B) -> Request<B> {
        let Contents { mut parts, metadata, body, .. } =
            self.0.take().expect("only spares are empty");
        _ = SPARE.try_with(|spare| spare.set(Some(self.0)));
        parts.headers = metadata.into_headers();
        Request::from_parts(parts, wrap(body.into_inner()))
    }

    #[inline]
    pub(super) fn contents(&self) -> &Contents {
        Option::as_ref(&self.0).expect("only spares are empty")
    }

    #[inline]
    pub(super) fn contents_mut(&mut self) -> &mut Contents {
        Option::as_mut(&mut self.0).expect("only spares are empty")
    }

    #[inline]
    pub(crate) fn facts(&self) -> &Facts {
        &self.contents().facts
    }

    pub(crate) fn body_mut(&mut self) -> &mut Body {
        self.contents_mut().body.get_mut()
    }

    pub(crate) fn wishes(&mut self) -> &mut Wishes {
        self.contents_mut().wishes.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn has_wishes(&self) -> bool {
        self.contents().wishes.is_some()
    }

    /// Takes all but an answer, which goes on to the terminal.
    pub(crate) fn take_wishes(&mut self) -> Wishes {
        let mut wishes = *self.contents_mut().wishes.take().unwrap_or_default();
        if let Some(read) = wishes.read.take() {
            *self.body_mut() = Body::new(read.into_inner());
        }
        if let Some(answer) = wishes.answer.take() {
            self.wishes().answer = Some(answer);
        }
        wishes.response.limit = self.contents().max_message_size;
        wishes
    }

    #[inline]
    pub(crate) fn answer(&self) -> Option<&Bytes> {
        self.contents().wishes.as_ref()?.answer.as_ref()
    }

    /// The method's path, shape and idempotency.
    pub fn method(&self) -> Method<'_> {
        self.facts().traits.at(self.contents().parts.uri.path())
    }

    /// The number of the generation that this call captured.
    pub fn generation(&self) -> u64 {
        self.facts().generation
    }

    /// Which attempt an attempt interceptor is around, from 1. For other interceptors it is 0.
    pub fn attempt(&self) -> u32 {
        self.facts().attempt
    }

    /// When the call's time runs out.
    pub fn deadline(&self) -> Option<Instant> {
        self.facts().deadline
    }

    /// Ends the call by `deadline`, whatever its shape, unless it must end sooner. A client tells
    /// the server.
    pub fn limit_deadline(&mut self, deadline: impl Into<Instant>) {
        let limit = deadline.into();
        let shorten =
            |old: &mut Option<Instant>| *old = Some(old.map_or(limit, |it| it.min(limit)));
        shorten(&mut self.contents_mut().facts.deadline);
        shorten(&mut self.contents_mut().facts.whole_deadline);
        shorten(&mut self.wishes().deadline);
    }

    /// The client's address, on a server that is reached over TCP. On a client it is `None`,
    /// because each attempt picks its own endpoint after the interceptors have run.
    pub fn peer(&self) -> Option<SocketAddr> {
        let plain = self.extensions().get::<TcpConnectInfo>();
        #[cfg(feature = "tls")]
        let plain = plain.or_else(|| Some(self.tls::<TcpConnectInfo>()?.get_ref()));
        plain?.remote_addr()
    }

    /// The certificates that the client presented, leaf first, on a server with mutual TLS.
    #[cfg(feature = "tls")]
    pub fn peer_certs(
        &self,
    ) -> Option<std::sync::Arc<Vec<rustls::pki_types::CertificateDer<'static>>>> {
        #[cfg(unix)]
        if let Some(unix) = self.tls::<tonic::transport::server::UdsConnectInfo>() {
            return unix.peer_certs();
        }
        self.tls::<TcpConnectInfo>()
            .map_or_else(|| self.tls::<()>()?.peer_certs(), |tcp| tcp.peer_certs())
    }

    #[cfg(feature = "tls")]
    fn tls<T: Send + Sync + 'static>(
        &self,
    ) -> Option<&tonic::transport::server::TlsConnectInfo<T>> {
        self.extensions().get()
    }

    /// The request's metadata.
    pub fn metadata(&self) -> &MetadataMap {
        &self.contents().metadata
    }

    /// The request's metadata, to edit. Every attempt sends the result.
    pub fn metadata_mut(&mut self) -> &mut MetadataMap {
        &mut self.contents_mut().metadata
    }

    /// The request's extensions.
    pub fn extensions(&self) -> &Extensions {
        &self.contents().parts.extensions
    }

    /// The request's extensions, to pass values to inner interceptors or the handler.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.contents_mut().parts.extensions
    }

    /// Lets `edit` read and change the response's headers before the caller gets them. If the
    /// call ends without any, it gets the final status's metadata, which is sent in their place.
    pub fn on_response_headers(
        &mut self,
        edit: impl FnOnce(&mut MetadataMap) + Send + Sync + 'static,
    ) {
        self.wishes().response.header_edits.push(Box::new(edit));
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
