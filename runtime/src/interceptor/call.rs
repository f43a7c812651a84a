//! One logical call, as an interceptor sees it.

use std::fmt;
use std::net::SocketAddr;

use http::{Extensions, Request, Uri, Version};
use sync_wrapper::SyncWrapper;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpConnectInfo;

use super::hooks::{ResponseHooks, Taps};
use super::messages::Checks;
use super::method::{Method, Traits};
use crate::policy::sealed::Side;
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
pub struct Call {
    verb: http::Method,
    uri: Uri,
    version: Version,
    pub(super) metadata: MetadataMap,
    pub(super) extensions: Extensions,
    pub(crate) body: SyncWrapper<Body>,
    pub(crate) traits: Traits,
    pub(crate) side: Side,
    deadline: Option<Instant>,
    /// Later than `deadline` where that lasts only until the response's headers.
    pub(crate) whole_deadline: Option<Instant>,
    generation: u64,
    pub(crate) attempt: u32,
    pub(super) max_message_size: usize,
    wishes: Option<Box<Wishes>>,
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
}

impl Call {
    #[inline]
    pub(crate) fn new(
        request: Request<Body>,
        traits: Traits,
        side: Side,
        deadline: Option<Instant>,
        whole_deadline: Option<Instant>,
        generation: u64,
    ) -> Self {
        let (parts, body) = request.into_parts();
        Self {
            verb: parts.method,
            uri: parts.uri,
            version: parts.version,
            metadata: MetadataMap::from_headers(parts.headers),
            extensions: parts.extensions,
            body: body.into(),
            traits,
            side,
            deadline,
            whole_deadline,
            generation,
            attempt: 0,
            max_message_size: decoding::DEFAULT_LIMIT,
            wishes: None,
        }
    }

    #[inline]
    pub(crate) fn into_request(self) -> Request<Body> {
        let mut request = Request::new(self.body.into_inner());
        (*request.method_mut(), *request.version_mut()) = (self.verb, self.version);
        *request.uri_mut() = self.uri;
        *request.headers_mut() = self.metadata.into_headers();
        *request.extensions_mut() = self.extensions;
        request
    }

    pub(crate) fn wishes(&mut self) -> &mut Wishes {
        self.wishes.get_or_insert_default()
    }

    #[inline]
    pub(super) fn has_wishes(&self) -> bool {
        self.wishes.is_some()
    }

    pub(crate) fn take_wishes(&mut self) -> Wishes {
        let mut wishes = *self.wishes.take().unwrap_or_default();
        if let Some(read) = wishes.read.take() {
            self.body = Body::new(read.into_inner()).into();
        }
        wishes.response.limit = self.max_message_size;
        wishes
    }

    /// The method's path, shape and idempotency.
    pub fn method(&self) -> Method<'_> {
        self.traits.at(self.uri.path())
    }

    /// The number of the generation that this call captured.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Which attempt an attempt interceptor is around, from 1. For other interceptors it is 0.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When the call's time runs out.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Ends the call by `deadline`, whatever its shape, unless it must end sooner. A client tells
    /// the server.
    pub fn limit_deadline(&mut self, deadline: impl Into<Instant>) {
        let limit = deadline.into();
        let shorten =
            |old: &mut Option<Instant>| *old = Some(old.map_or(limit, |it| it.min(limit)));
        shorten(&mut self.deadline);
        shorten(&mut self.whole_deadline);
        shorten(&mut self.wishes().deadline);
    }

    /// The client's address, on a server that is reached over TCP. On a client it is `None`,
    /// because each attempt picks its own endpoint after the interceptors have run.
    pub fn peer(&self) -> Option<SocketAddr> {
        let plain = self.extensions.get::<TcpConnectInfo>();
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
        self.extensions.get()
    }

    /// The request's metadata.
    pub fn metadata(&self) -> &MetadataMap {
        &self.metadata
    }

    /// The request's metadata, to edit. Every attempt sends the result.
    pub fn metadata_mut(&mut self) -> &mut MetadataMap {
        &mut self.metadata
    }

    /// The request's extensions.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// The request's extensions, to pass values to inner interceptors or the handler.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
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
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}
