//! How a call ended, as interceptors see it.

use std::sync::LazyLock;

use http::HeaderMap;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::wire::status;

/// How a call ended.
pub type Outcome = Result<Completed, Status>;

/// A call that ended OK. Only [`Next`](crate::Next) makes one, so an interceptor cannot invent a success.
///
/// ```compile_fail,E0451
/// let forged = retune::Completed { trailers: Default::default() };
/// ```
#[derive(Debug)]
pub struct Completed {
    /// `None` for trailers that are only the status, and have stayed with the response.
    trailers: Option<Box<MetadataMap>>,
}

static ONLY_THE_STATUS: LazyLock<MetadataMap> =
    LazyLock::new(|| MetadataMap::from_headers(status::to_trailers(Ok(HeaderMap::new()))));

impl Completed {
    /// Its trailers say OK and nothing else.
    pub(crate) const PLAIN: Self = Self { trailers: None };

    pub(crate) fn new(trailers: HeaderMap) -> Self {
        Self { trailers: Some(MetadataMap::from_headers(trailers).into()) }
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.trailers.is_none()
    }

    pub(crate) fn into_trailers(self) -> HeaderMap {
        self.trailers.map(|trailers| trailers.into_headers()).unwrap_or_default()
    }

    /// The trailers. Those of a failed call are its status's metadata.
    pub fn trailers(&self) -> &MetadataMap {
        self.trailers.as_deref().unwrap_or_else(|| &ONLY_THE_STATUS)
    }

    /// The trailers, to edit before the caller gets them.
    pub fn trailers_mut(&mut self) -> &mut MetadataMap {
        self.trailers.get_or_insert_with(|| ONLY_THE_STATUS.clone().into())
    }
}
