//! What users write and see: interceptors, their chain, the call and its continuation.

mod adapters;
mod call;
mod chain;
mod course;
mod deadline;
mod hooks;
mod interior;
mod messages;
mod method;
mod next;
mod side;
mod stage;

use std::sync::{Arc, LazyLock};

use http::HeaderMap;
use tonic::Status;
use tonic::metadata::MetadataMap;

pub use self::adapters::{from_fn, from_tonic};
pub use self::call::Call;
pub(crate) use self::call::Facts;
pub use self::chain::Chain;
pub(crate) use self::course::{Centre, Course};
pub(crate) use self::deadline::{Deadline, earlier, exceeded_while};
pub(crate) use self::hooks::{ResponseHooks, Taps};
pub(crate) use self::interior::Interior;
use self::interior::Inward;
pub(crate) use self::messages::Checks;
pub(crate) use self::method::Traits;
pub use self::method::{Method, Shape};
pub use self::next::Next;
pub(crate) use self::side::Side;
pub(crate) use self::stage::{Erased, Stages};
use crate::wire::status;

/// Code that runs around every call, or in `attempt_interceptors` around each attempt.
///
/// ```
/// use retune::{Call, Interceptor, Next, Outcome};
/// use tonic::Status;
///
/// struct RequireTenant;
///
/// impl Interceptor for RequireTenant {
///     async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
///         if !call.metadata().contains_key("x-tenant") {
///             return Err(Status::unauthenticated("x-tenant is missing"));
///         }
///         next.run(call).await
///     }
/// }
/// ```
pub trait Interceptor: Send + Sync + 'static {
    /// Handles one call: pass it on with `next`, answer it with `next`, or reject it.
    fn intercept(&self, call: Call, next: Next<'_>) -> impl Future<Output = Outcome> + Send;

    /// The name in [`Chain::names`] and in logs. The default is the type's, without its module.
    fn name(&self) -> &str {
        short_name::<Self>()
    }
}

/// `Validate` for `shop::checks::Validate<shop::Order>`.
fn short_name<T: ?Sized>() -> &'static str {
    let full = std::any::type_name::<T>();
    let path = full.split_once('<').map_or(full, |(path, _)| path);
    path.rsplit("::").find(|name| *name != "{{closure}}").unwrap_or(path)
}

impl<I: Interceptor> Interceptor for Arc<I> {
    fn intercept(&self, call: Call, next: Next<'_>) -> impl Future<Output = Outcome> + Send {
        I::intercept(self, call, next)
    }

    fn name(&self) -> &str {
        I::name(self)
    }
}

/// How a call ended.
pub type Outcome = Result<Completed, Status>;

/// A call that ended OK. Only [`Next`] makes one, so an interceptor cannot invent a success.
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
