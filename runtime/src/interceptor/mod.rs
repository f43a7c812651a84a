//! What users write and see: interceptors, their chain, the call and its continuation.

mod adapters;
mod call;
mod chain;
mod chain_context;
mod checks;
mod deadline;
mod endpoint_log;
mod hooks;
mod messages;
mod method;
mod next;
mod outcome;
pub(crate) mod peer;
mod side;
mod stage;
mod start;

use std::sync::Arc;

pub use self::adapters::{from_fn, from_tonic};
pub use self::call::Call;
pub(crate) use self::call::CallInfo;
pub use self::chain::Chain;
pub(crate) use self::chain_context::{ChainContext, Terminal};
pub(crate) use self::checks::Checks;
pub(crate) use self::deadline::{Deadline, earlier, exceeded_while};
pub use self::endpoint_log::EndpointLog;
pub(crate) use self::hooks::{Observers, ResponseHooks};
pub(crate) use self::method::MethodInfo;
pub use self::method::{Method, Shape};
pub use self::next::Next;
pub use self::outcome::{Completed, Outcome};
pub(crate) use self::side::Side;
pub(crate) use self::stage::{DynInterceptor, InnerChain, PANIC_SOURCE};
pub use self::start::StartInterceptor;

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

    /// Lets a wrapper of a [`StartInterceptor`] say that it is one.
    #[doc(hidden)]
    fn as_start_interceptor(&self) -> Option<&dyn StartInterceptor> {
        None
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

    fn as_start_interceptor(&self) -> Option<&dyn StartInterceptor> {
        I::as_start_interceptor(self)
    }
}
