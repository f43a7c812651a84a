//! Interceptors made from a closure, or from one of tonic's.

use std::mem;

use futures_util::future::BoxFuture;
use tonic::{Request, Status};

use super::{Call, Interceptor, Next, Outcome, StartInterceptor, short_name};
use crate::rt;
use crate::wire::timeout;

/// An interceptor with this name. The closure boxes its future, because that borrows `next`.
///
/// ```
/// let auth = retune::from_fn("auth", |call, next| {
///     Box::pin(async move {
///         if !call.metadata().contains_key("authorization") {
///             return Err(tonic::Status::unauthenticated("no credentials"));
///         }
///         next.run(call).await
///     })
/// });
/// assert!(retune::Chain::new().with(auth).names().eq(["auth"]));
/// ```
pub fn from_fn<F>(name: &str, intercept: F) -> impl Interceptor + use<F>
where
    F: for<'a> Fn(Call, Next<'a>) -> BoxFuture<'a, Outcome> + Send + Sync + 'static,
{
    FromFn { name: name.into(), intercept }
}

struct FromFn<F> {
    name: Box<str>,
    intercept: F,
}

impl<F> Interceptor for FromFn<F>
where
    F: for<'a> Fn(Call, Next<'a>) -> BoxFuture<'a, Outcome> + Send + Sync + 'static,
{
    fn intercept(&self, call: Call, next: Next<'_>) -> impl Future<Output = Outcome> + Send {
        (self.intercept)(call, next)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// Runs an interceptor that was written for tonic. Each call gets a clone of it, as on tonic's
/// server, so state that it changes belongs in an `Arc`.
///
/// ```
/// fn legacy(mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
///     request.metadata_mut().insert("x-team", "orders".parse().unwrap());
///     Ok(request)
/// }
///
/// assert!(retune::Chain::new().with(retune::from_tonic(legacy)).names().eq(["legacy"]));
/// ```
pub fn from_tonic<I>(interceptor: I) -> impl Interceptor
where
    I: tonic::service::Interceptor + Clone + Send + Sync + 'static,
{
    FromTonic(interceptor)
}

struct FromTonic<I>(I);

impl<I: tonic::service::Interceptor + Clone + Send + Sync + 'static> StartInterceptor
    for FromTonic<I>
{
    fn on_start(&self, call: &mut Call) -> Result<(), Status> {
        // A call that came with the header has a deadline.
        let timeout_before =
            call.deadline().and_then(|_| timeout::find(call.metadata().as_ref()).cloned());
        let (metadata, extensions) =
            (mem::take(call.metadata_mut()), mem::take(call.extensions_mut()));
        let request = self.0.clone().call(Request::from_parts(metadata, extensions, ()))?;
        (*call.metadata_mut(), *call.extensions_mut(), ()) = request.into_parts();
        // `Request::set_timeout` only writes the header.
        let asked = timeout::find(call.metadata().as_ref())
            .filter(|asked| timeout_before.as_ref() != Some(asked))
            .and_then(|asked| timeout::parse(asked.as_bytes()));
        if let Some(deadline) = asked.and_then(|asked| rt::now().checked_add(asked)) {
            call.limit_deadline(deadline);
        }
        Ok(())
    }

    fn label(&self) -> &str {
        short_name::<I>()
    }
}
