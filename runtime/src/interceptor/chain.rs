//! An ordered list of interceptors.

use std::fmt;
use std::sync::Arc;

use super::{DynInterceptor, Interceptor};

/// Interceptors, outermost first: a call enters A, B, C and unwinds through C, B, A.
///
/// A clone shares the interceptors but not the list, so editing a chain never changes a
/// generation that was published from it. A published chain has at most 64 interceptors.
///
/// ```
/// # use retune::{Call, Chain, Interceptor, Next, Outcome};
/// # struct Named(&'static str);
/// # impl Interceptor for Named {
/// #     async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome { next.run(call).await }
/// #     fn name(&self) -> &str { self.0 }
/// # }
/// let mut chain = Chain::new().with(Named("audit")).with(Named("tag"));
/// chain.insert(0, Named("auth"));
/// chain.retain(|name| name != "tag");
/// assert!(chain.names().eq(["auth", "audit"]));
/// ```
#[derive(Clone, Default)]
pub struct Chain(Vec<Arc<dyn DynInterceptor>>);

impl Chain {
    /// The empty chain.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `interceptor` as the innermost, and returns the chain.
    #[must_use]
    pub fn with(mut self, interceptor: impl Interceptor) -> Self {
        self.push(interceptor);
        self
    }

    /// Adds `interceptor` as the innermost.
    pub fn push(&mut self, interceptor: impl Interceptor) {
        self.0.push(Arc::new(interceptor));
    }

    /// Adds `interceptor` at `index`, or as the innermost if the chain is shorter than that.
    pub fn insert(&mut self, index: usize, interceptor: impl Interceptor) {
        self.0.insert(index.min(self.0.len()), Arc::new(interceptor));
    }

    /// Adds all of `inner` inside this chain's interceptors.
    pub fn append(&mut self, inner: &Chain) {
        self.0.extend_from_slice(&inner.0);
    }

    /// Keeps the interceptors whose name `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|interceptor| keep(interceptor.label()));
    }

    /// Removes every interceptor.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Each [`Interceptor::name`], outermost first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|interceptor| interceptor.label())
    }

    /// The number of interceptors.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cfg(feature = "admin")]
    pub(crate) fn of_stage(stage: Arc<dyn DynInterceptor>) -> Self {
        Self(vec![stage])
    }

    pub(crate) fn stages(&self) -> &[Arc<dyn DynInterceptor>] {
        &self.0
    }
}

impl<I: Interceptor> FromIterator<I> for Chain {
    fn from_iter<T: IntoIterator<Item = I>>(interceptors: T) -> Self {
        interceptors.into_iter().fold(Self::new(), Self::with)
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
