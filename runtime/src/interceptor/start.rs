//! Interceptors that only look at a call's start.

use tonic::Status;

use super::{Call, Interceptor, Next, Outcome};

/// An [`Interceptor`] that edits or rejects a call as it starts, with no wait and nothing to unwind.
///
/// A call whose interceptors are all of this kind allocates nothing for them, and costs little more
/// than one with none. They mix freely with the other kind.
///
/// ```
/// use retune::{Call, Chain, StartInterceptor};
/// use tonic::Status;
///
/// struct RequireTenant;
///
/// impl StartInterceptor for RequireTenant {
///     fn on_start(&self, call: &mut Call) -> Result<(), Status> {
///         match call.metadata().contains_key("x-tenant") {
///             true => Ok(()),
///             false => Err(Status::unauthenticated("x-tenant is missing")),
///         }
///     }
/// }
///
/// assert!(Chain::new().with(RequireTenant).names().eq(["RequireTenant"]));
/// ```
pub trait StartInterceptor: Send + Sync + 'static {
    /// Lets the call go on, or rejects it. It must not block.
    fn on_start(&self, call: &mut Call) -> Result<(), Status>;

    /// Its [`Interceptor::name`]. The default is the type's, without its module.
    fn label(&self) -> &str {
        super::short_name::<Self>()
    }
}

#[diagnostic::do_not_recommend]
impl<S: StartInterceptor> Interceptor for S {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        self.on_start(&mut call)?;
        next.run(call).await
    }

    fn name(&self) -> &str {
        self.label()
    }

    fn as_start_interceptor(&self) -> Option<&dyn StartInterceptor> {
        Some(self)
    }
}
