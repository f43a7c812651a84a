//! The names that a document may use, and the factories behind them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::document::{Fault, Node};
use super::error::FactoryError;
use super::parts::{Factories, Factory, Made, Parts};
use crate::contain::contain;
use crate::stock::{self, Audit, Propagate, Tag};
use crate::{
    Call, Candidate, Chain, FailedAttempt, Interceptor, Next, Outcome, Pick, Picker, Retry,
    RetryPolicy, StartInterceptor,
};

/// The interceptors, retry policies and pickers that documents can name. Clones share the factories.
///
/// A factory takes its settings as any `Deserialize` type, or `()` if it has none. An unknown key
/// is an error, and a [`Duration`] reads as `"50ms"`. It runs only when its settings change, on a
/// thread where it may block. If it fails or panics, the document is rejected. Registering a name
/// again replaces its factory.
///
/// ```
/// # use std::time::Duration;
/// # use retune::{Call, Interceptor, Next, Outcome};
/// #[derive(serde::Deserialize)]
/// struct Delay {
///     by: Duration,
/// }
///
/// impl Interceptor for Delay {
///     async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
///         tokio::time::sleep(self.by).await;
///         next.run(call).await
///     }
/// }
///
/// let registry = retune::config::Registry::with_stock()
///     .interceptor("delay", |delay: Delay| Ok(delay))
///     .require(["audit"]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Registry {
    pub(super) interceptors: Factories,
    retry_policies: BTreeMap<String, Arc<MakeRetry>>,
    pub(super) pickers: BTreeMap<String, Arc<dyn Picker>>,
    /// `None` until `require` is called. Only after that may a document replace what code installed.
    pub(super) required: Option<Required>,
}

/// The names that each top-level list must have.
#[derive(Clone, Debug, Default)]
pub(super) struct Required {
    pub(super) interceptors: Vec<String>,
    pub(super) attempt_interceptors: Vec<String>,
}

type MakeRetry = dyn Fn(&Node) -> Result<Retry, Fault> + Send + Sync;

impl Registry {
    /// A registry with no names.
    pub fn new() -> Self {
        Self::default()
    }

    /// A registry with [`audit`](Audit), [`authorize`](stock::Authorize), [`fault`](stock::Fault),
    /// [`propagate`](Propagate) and [`tag`](Tag).
    pub fn with_stock() -> Self {
        Self::new()
            .interceptor("audit", |audit: Audit| Ok(audit))
            .interceptor("authorize", |authorize: stock::Authorize| Ok(authorize))
            .interceptor("fault", |fault: stock::Fault| Ok(fault))
            .interceptor("propagate", |propagate: Propagate| Ok(propagate))
            .interceptor("tag", |tag: Tag| Ok(tag))
    }

    /// Names an interceptor. It has that name in [`Chain::names`] and in logs too.
    pub fn interceptor<S: DeserializeOwned, I: Interceptor>(
        self,
        name: &str,
        factory: impl Fn(S) -> Result<I, FactoryError> + Send + Sync + 'static,
    ) -> Self {
        self.stateful_interceptor(name, move |settings, _| factory(settings))
    }

    /// Names an interceptor whose factory is also given the instance that it replaces, if the
    /// last document had one, so that state can outlast an edit of its settings.
    ///
    /// Share that state, and do not take or change it: calls still run on the old instance, and
    /// the document may yet be rejected.
    ///
    /// ```
    /// # use std::sync::{Arc, atomic::{AtomicU64, Ordering}};
    /// # use retune::{Call, Interceptor, Next, Outcome};
    /// #[derive(serde::Deserialize)]
    /// struct Sample {
    ///     every: std::num::NonZeroU64,
    ///     #[serde(skip)]
    ///     seen: Arc<AtomicU64>,
    /// }
    /// # impl Interceptor for Sample {
    /// #     async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
    /// #         if self.seen.fetch_add(1, Ordering::Relaxed) % self.every == 0 { println!("{call:?}") }
    /// #         next.run(call).await
    /// #     }
    /// # }
    ///
    /// let registry = retune::config::Registry::new().stateful_interceptor(
    ///     "sample",
    ///     |new: Sample, old: Option<&Sample>| {
    ///         Ok(Sample { seen: old.map_or(new.seen, |old| Arc::clone(&old.seen)), ..new })
    ///     },
    /// );
    /// ```
    pub fn stateful_interceptor<S: DeserializeOwned, I: Interceptor>(
        self,
        name: &str,
        factory: impl Fn(S, Option<&I>) -> Result<I, FactoryError> + Send + Sync + 'static,
    ) -> Self {
        let label = name.to_owned();
        self.register(name, move |settings, replaced, _| {
            let replaced = replaced.and_then(|made| made.interceptor.as_deref()?.downcast_ref());
            let interceptor = Arc::new(factory(settings, replaced)?);
            let chain = Chain::new().with(Named(label.clone(), Arc::clone(&interceptor)));
            Ok(Made { chain, interceptor: Some(interceptor) })
        })
    }

    /// Names a stretch of chain that is made from other registered interceptors, as a canary is.
    /// It is made again when its own settings change, or those of a part that it took.
    pub fn composite<S: DeserializeOwned>(
        self,
        name: &str,
        factory: impl Fn(S, &mut Parts<'_>) -> Result<Chain, FactoryError> + Send + Sync + 'static,
    ) -> Self {
        self.register(name, move |settings, _, parts| {
            Ok(Made { chain: factory(settings, parts)?, interceptor: None })
        })
    }

    /// Names a custom retry policy.
    pub fn retry_policy<S: DeserializeOwned, R: RetryPolicy>(
        mut self,
        name: &str,
        factory: impl Fn(S) -> Result<R, FactoryError> + Send + Sync + 'static,
    ) -> Self {
        let label = name.to_owned();
        let make = move |settings: &Node| {
            run(settings, |typed| Ok(Retry::custom(1, Named(label.clone(), factory(typed)?))))
        };
        self.retry_policies.insert(name.to_owned(), Arc::new(make));
        self
    }

    /// Names a picker, for `balancer.custom`. Every document that names it shares this instance, so
    /// its state outlasts them.
    pub fn picker(mut self, name: &str, picker: impl Picker) -> Self {
        self.pickers.insert(name.to_owned(), Arc::new(Named(name.to_owned(), picker)));
        self
    }

    /// Rejects any document whose top-level `interceptors` list lacks one of these names, so they
    /// run for every method. Being in a rule, or a part of a composite, does not count.
    ///
    /// Until this is called, even as `require([])`, no document replaces an interceptor that
    /// code installed, in any chain.
    pub fn require<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let required = &mut self.required.get_or_insert_default().interceptors;
        required.extend(names.into_iter().map(str::to_owned));
        self
    }

    /// [`require`](Self::require) for a client's top-level `attempt_interceptors`.
    pub fn require_per_attempt<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let required = &mut self.required.get_or_insert_default().attempt_interceptors;
        required.extend(names.into_iter().map(str::to_owned));
        self
    }

    fn register<S: DeserializeOwned, F>(mut self, name: &str, factory: F) -> Self
    where
        F: Fn(S, Option<&Made>, &mut Parts<'_>) -> Result<Made, FactoryError>,
        F: Send + Sync + 'static,
    {
        let factory = Factory {
            check: |settings| run(settings, |_: S| Ok(())),
            make: Arc::new(move |settings, replaced, parts| {
                run(settings, |typed| factory(typed, replaced, parts))
            }),
        };
        self.interceptors.0.insert(name.to_owned(), factory);
        self
    }

    pub(super) fn find_picker(&self, name: &str) -> Result<Arc<dyn Picker>, Fault> {
        let unknown = || Fault::unknown("picker", name, self.pickers.keys());
        self.pickers.get(name).cloned().ok_or_else(unknown)
    }

    pub(super) fn find_retry_policy(&self, name: &str) -> Result<&Arc<MakeRetry>, Fault> {
        let unknown = || Fault::unknown("retry policy", name, self.retry_policies.keys());
        self.retry_policies.get(name).ok_or_else(unknown)
    }
}

/// Decodes settings and gives them to a factory. Both steps run the application's code.
fn run<S: DeserializeOwned, T>(
    settings: &Node,
    factory: impl FnOnce(S) -> Result<T, FactoryError>,
) -> Result<T, Fault> {
    let made = contain("its factory", || {
        factory(settings.decode()?).map_err(|error| match error.downcast::<Fault>() {
            Ok(of_a_part) => of_a_part.or_at(settings.offset),
            Err(refusal) => {
                let fault = settings.fault(&refusal);
                Fault { cause: Some(refusal.into()), ..fault }
            }
        })
    });
    made.map_err(|panic| settings.fault(panic.message()))?
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("interceptors", &self.interceptors.0.keys())
            .field("retry_policies", &self.retry_policies.keys())
            .field("pickers", &self.pickers.keys())
            .field("required", &self.required)
            .finish()
    }
}

/// An interceptor, retry policy or picker under its registered name.
struct Named<T>(String, T);

impl<I: Interceptor> Interceptor for Named<Arc<I>> {
    fn intercept(&self, call: Call, next: Next<'_>) -> impl Future<Output = Outcome> + Send {
        self.1.intercept(call, next)
    }

    fn as_start_interceptor(&self) -> Option<&dyn StartInterceptor> {
        self.1.as_start_interceptor()
    }

    fn name(&self) -> &str {
        &self.0
    }
}

impl<R: RetryPolicy> RetryPolicy for Named<R> {
    fn delay(&self, failed: &FailedAttempt<'_>) -> Option<Duration> {
        self.1.delay(failed)
    }

    fn name(&self) -> &str {
        &self.0
    }
}

impl<P: Picker> Picker for Named<P> {
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
        self.1.pick(pick)
    }

    fn name(&self) -> &str {
        &self.0
    }
}
