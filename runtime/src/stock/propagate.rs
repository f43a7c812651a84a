//! A call's deadline and metadata, from a server's chain to a client's.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use tonic::metadata::MetadataMap;

use super::key::AnyCustomKey;
use crate::context::Context;
use crate::error::Error;
use crate::interceptor::{Call, Interceptor, Next, Outcome, Side};

/// Passes a call's deadline and listed metadata on to the calls that its handler makes. Put it in
/// the server's chain and in each channel's.
///
/// - On a server it holds them in a [`Context`] around the handler, as they are at its place in the
///   chain. The request's extensions have that context too.
/// - On a client it applies the request's `Context` extension, or else the current context. The
///   earliest deadline wins, and metadata that the call has already is left alone.
///
/// The one setting in a document is `metadata`, the list of names. A client with no list sends all
/// that the context holds.
///
/// ```
/// let propagate = retune::stock::Propagate::new().metadata(["x-tenant", "x-claims-bin"])?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Propagate {
    metadata: Option<Vec<AnyCustomKey>>,
}

impl Propagate {
    /// A `Propagate` with no list: a server holds only the deadline, and a client sends all that is held.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists these names, of text or binary metadata. A client with an empty list passes on only
    /// the deadline.
    pub fn metadata<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let listed = self.metadata.get_or_insert_default();
        for name in names {
            listed.push(AnyCustomKey::new(name)?);
        }
        Ok(self)
    }

    fn lists(&self, name: &HeaderName) -> Option<bool> {
        Some(self.metadata.as_ref()?.iter().any(|AnyCustomKey(listed)| listed == name))
    }

    /// Adds to what an outer `propagate` holds, so that a rule can list more names.
    fn hold(&self, call: &mut Call) -> Context {
        let outer = call.extensions_mut().remove::<Context>().unwrap_or_default();
        let mut held = HeaderMap::new();
        fill(&mut held, call.metadata(), |name| self.lists(name).unwrap_or(false));
        fill(&mut held, outer.metadata(), |_| true);
        let context = Context {
            generation: Some(call.generation()),
            deadline: call.info().deadline.whole,
            metadata: (!held.is_empty()).then(|| Arc::new(MetadataMap::from_headers(held))),
        };
        call.extensions_mut().insert(context.clone());
        // A handler with one reply has finished inside `next.run`, so only a stream needs this.
        if !call.info().traits.has_one_reply() {
            let context = context.clone();
            call.changes().response.wrap_stream = Some(Box::new(|body| context.scope_stream(body)));
        }
        context
    }

    fn apply(&self, call: &mut Call) {
        let context = call.extensions().get().cloned().unwrap_or_else(Context::current);
        if let Some(deadline) = context.deadline() {
            call.limit_deadline(deadline);
        }
        let is_sent = |name: &_| self.lists(name).unwrap_or(true);
        fill(call.metadata_mut().as_mut(), context.metadata(), is_sent);
    }
}

/// Copies every value of each wanted name that `target` lacks.
fn fill(target: &mut HeaderMap, source: &MetadataMap, is_wanted: impl Fn(&HeaderName) -> bool) {
    let source: &HeaderMap = source.as_ref();
    for name in source.keys().filter(|name| is_wanted(name)) {
        if !target.contains_key(name) {
            for value in source.get_all(name) {
                target.append(name, value.clone());
            }
        }
    }
}

impl Interceptor for Propagate {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        match call.info().side {
            Side::Server => self.hold(&mut call).scope(async { next.run(call).await }).await,
            Side::Client => {
                self.apply(&mut call);
                next.run(call).await
            }
        }
    }

    fn name(&self) -> &str {
        "propagate"
    }
}
