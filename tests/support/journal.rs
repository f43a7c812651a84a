//! Interceptors for tests: ones that write down what they see, and ones made from closures.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use retune::{Call, Chain, Interceptor, Next, Outcome};
use tonic::{Code, Status};

use crate::{Checkpoint, until};

/// What interceptors saw, in order. `A` writes `A` as it enters, and `A:Ok` or another code when
/// its `next` returns.
#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    /// Adds an entry.
    pub fn write(&self, entry: impl Into<String>) {
        self.0.lock().unwrap().push(entry.into());
    }

    /// The entries so far, joined by spaces. The journal starts again.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(" ")
    }

    /// Waits for as many entries as `expected` has, and checks that they are those.
    pub async fn expect(&self, expected: &str) {
        until(|| self.0.lock().unwrap().len() >= expected.split_whitespace().count()).await;
        assert_eq!(self.take(), expected);
    }

    /// A chain of interceptors with these names, separated by spaces.
    pub fn chain(&self, names: &str) -> Chain {
        names.split_whitespace().map(|name| self.step(name)).collect()
    }

    /// One interceptor that writes here.
    pub fn step(&self, name: &str) -> Step {
        Step { name: name.to_owned(), journal: self.clone(), before: None, after: None }
    }
}

/// An interceptor that writes in a [`Journal`].
#[derive(Debug)]
pub struct Step {
    name: String,
    journal: Journal,
    before: Option<Checkpoint>,
    after: Option<Checkpoint>,
}

impl Step {
    /// Waits between entering and calling `next`.
    pub fn waiting_before(self, checkpoint: &Checkpoint) -> Self {
        Self { before: Some(checkpoint.clone()), ..self }
    }

    /// Waits after it has written down what `next` returned.
    pub fn waiting_after(self, checkpoint: &Checkpoint) -> Self {
        Self { after: Some(checkpoint.clone()), ..self }
    }
}

impl Interceptor for Step {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.journal.write(&self.name);
        if let Some(checkpoint) = &self.before {
            checkpoint.pass().await;
        }
        let outcome = next.run(call).await;
        let code = outcome.as_ref().map_or_else(Status::code, |_| Code::Ok);
        self.journal.write(format!("{}:{code:?}", self.name));
        if let Some(checkpoint) = &self.after {
            checkpoint.pass().await;
        }
        outcome
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// An interceptor made by [`intercept`].
#[derive(Debug)]
pub struct Intercept<F>(F);

/// Makes an interceptor from a closure that returns a boxed future.
pub fn intercept<F>(body: F) -> Intercept<F>
where
    F: for<'a> Fn(Call, Next<'a>) -> BoxFuture<'a, Outcome> + Send + Sync + 'static,
{
    Intercept(body)
}

impl<F> Interceptor for Intercept<F>
where
    F: for<'a> Fn(Call, Next<'a>) -> BoxFuture<'a, Outcome> + Send + Sync + 'static,
{
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0(call, next).await
    }
}
