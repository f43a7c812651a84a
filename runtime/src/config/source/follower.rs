//! Turns what a source reads into generations, status and log lines.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::config::compile::{Compiled, explain_refusal};
use crate::config::document::Document;
use crate::config::{Error, Outage, Place, Registry, Rejection, Revision, Status};
use crate::contain::contain;
use crate::{AnyPolicy, Chain, Control};

/// What a source holds, or why there is nothing to parse.
pub(super) type Reading = Result<Contents, Error>;

#[derive(Clone, PartialEq)]
pub(super) struct Contents {
    pub(super) revision: Revision,
    pub(super) bytes: Arc<[u8]>,
}

/// Exists once the first document has been applied.
pub(super) struct Follower<P> {
    publisher: Publisher<P>,
    /// Reading this again changes nothing and logs nothing.
    seen: Reading,
    pub(super) origin: String,
    pub(super) status: watch::Sender<Status>,
}

impl<P: AnyPolicy> Follower<P> {
    pub(super) async fn start(
        control: &Control<P>,
        registry: &Registry,
        origin: String,
        first: Contents,
    ) -> Result<Self, Error> {
        let (control, registry) = (control.clone(), Arc::new(registry.clone()));
        let mut publisher = Publisher { control, registry, applied: Arc::default() };
        let status = watch::Sender::new(Status {
            generation: publisher.publish(&first, &origin).await?,
            revision: first.revision,
            last_rejection: None,
            stale: false,
            outage: None,
            overridden: false,
            stopped: false,
        });
        Ok(Self { publisher, seen: Ok(first), origin, status })
    }

    pub(super) fn control(&self) -> &Control<P> {
        &self.publisher.control
    }

    pub(super) async fn offer(&mut self, reading: Reading) {
        if let Err(error @ Error::Unreachable { .. }) = reading {
            return self.lost(error);
        }
        if reading != self.seen {
            match &reading {
                Ok(contents) => self.apply(contents).await,
                Err(error) => self.reject(None, error.clone()),
            }
            self.seen = reading;
        }
        if self.status.send_if_modified(|status| status.outage.take().is_some()) {
            tracing::info!(source = %self.origin, "the policy source is reachable again");
        }
    }

    async fn apply(&mut self, contents: &Contents) {
        match self.publisher.publish(contents, &self.origin).await {
            Ok(generation) => self.status.send_modify(|status| {
                (status.revision, status.generation) = (contents.revision, generation);
                (status.stale, status.overridden) = (false, false);
            }),
            Err(Error::Stopped) => {}
            Err(error) => self.reject(Some(contents.revision), error),
        }
    }

    fn reject(&self, revision: Option<Revision>, error: Error) {
        tracing::warn!(
            source = %self.origin,
            revision = revision.map(tracing::field::display),
            %error,
            "rejected a document, and kept the last good policy",
        );
        self.status.send_modify(|status| {
            status.last_rejection = Some(Rejection { revision, error, at: SystemTime::now() });
            status.stale = true;
        });
    }

    fn lost(&self, error: Error) {
        let outage = self.status.borrow().outage.clone();
        let since = match outage {
            Some(outage) if outage.error == error => return,
            Some(outage) => outage.since,
            None => {
                tracing::warn!(%error, "lost the policy source, and kept the last good policy");
                Instant::now()
            }
        };
        self.status.send_modify(|status| status.outage = Some(Outage { since, error }));
    }
}

struct Publisher<P> {
    control: Control<P>,
    registry: Arc<Registry>,
    applied: Arc<Compiled>,
}

impl<P: AnyPolicy> Publisher<P> {
    async fn publish(&mut self, contents: &Contents, origin: &str) -> Result<u64, Error> {
        if self.control.is_stopped() {
            return Err(Error::Stopped);
        }
        let (bytes, revision) = (Arc::clone(&contents.bytes), contents.revision);
        let (registry, previous) = (Arc::clone(&self.registry), Arc::clone(&self.applied));
        let compiling = spawn_blocking(move || {
            let document = Document::parse(&bytes)?;
            Ok((Compiled::new(&document, &registry, P::SIDE, &previous)?, document))
        });
        let (compiled, document) = compiling
            .await
            .map_err(|_| Error::invalid(Place::default(), "a destructor panicked"))??;

        let compiled = Arc::new(compiled);
        let published = self.replace_policy(&compiled, &document);
        let unused = match published {
            Ok(_) => std::mem::replace(&mut self.applied, compiled),
            Err(_) => compiled,
        };
        _ = contain("an interceptor's destructor", || drop(unused));
        published.inspect(|generation| {
            tracing::info!(source = %origin, %revision, generation, "applied a document");
        })
    }

    fn replace_policy(&self, compiled: &Compiled, document: &Document) -> Result<u64, Error> {
        let chain = |policy: P| policy.into_stored().interceptors;
        // Held past the update, so that the destructors of what code installed run contained.
        let replaced = chain(self.control.current().policy);
        let published = self.may_replace(&replaced).and_then(|()| {
            // Code may install a chain at any moment, so the edit itself has to ask again.
            let mut allowed = Ok(());
            let generation = self.control.update(|policy| {
                allowed = self.may_replace(&chain(policy.clone()));
                if allowed.is_ok() {
                    *policy = P::from_stored(compiled.policy.clone());
                }
            });
            allowed.and(generation.map_err(|refusal| explain_refusal(document, refusal)))
        });
        _ = contain("an interceptor's destructor", || drop(replaced));
        published
    }

    /// A document drops what code installed only if the application has said what is required.
    fn may_replace(&self, current: &Chain) -> Result<(), Error> {
        let ours = self.applied.policy.interceptors.stages();
        let installed: Vec<_> = (current.stages().iter())
            .filter(|stage| !ours.iter().any(|our| Arc::ptr_eq(our, stage)))
            .map(|stage| stage.label().to_owned())
            .collect();
        if installed.is_empty() || self.registry.required.is_some() {
            return Ok(());
        }
        Err(Error::RequiredUndeclared { installed })
    }
}
