//! Checks a document without applying it.

use std::fmt::{self, Debug, Display};
use std::path::Path;
use std::sync::Arc;

use super::compile::{Compiled, Products, explain_refusal};
use super::document::Document;
use super::{Error, Registry, disk, group, summary};
use crate::interceptor::Side;
use crate::{AnyPolicy, Methods};

/// Checks a document as a source would, for a client's [`Policy`](crate::Policy) or a
/// [`ServerPolicy`](crate::ServerPolicy), and publishes nothing. The factories do run.
///
/// [`Checked::against`] adds the checks that need the application's [`Methods`].
///
/// ```
/// use retune::Policy;
/// use retune::config::{Registry, check};
///
/// let registry = Registry::with_stock();
/// let checked = check::<Policy>(&registry, "version = 1\ninterceptors = ['audit']")?;
/// assert!(checked.policy.interceptors.names().eq(["audit"]));
///
/// let error = check::<Policy>(&registry, "version = 1\ninterceptors = ['adit']").unwrap_err();
/// assert!(error.to_string().starts_with(
///     "line 2, column 17, at `interceptors[0]`: unknown interceptor `adit`; the choices are `audit`",
/// ));
/// # Ok::<(), retune::config::Error>(())
/// ```
pub fn check<P: AnyPolicy>(
    registry: &Registry,
    document: impl AsRef<[u8]>,
) -> Result<Checked<P>, Error> {
    let document = Document::parse(document.as_ref())?;
    let compiled = Compiled::new(&document, registry, P::SIDE, &Products::default())?;
    let summary = summary::of_document(&document.root, &compiled);
    Ok(Checked { summary, policy: P::from_stored(compiled.policy), document: Arc::new(document) })
}

/// [`check`] for a file. One that is too large is not read.
pub fn check_file<P: AnyPolicy>(
    registry: &Registry,
    path: impl AsRef<Path>,
) -> Result<Checked<P>, Error> {
    check(registry, disk::read(path.as_ref())?)
}

/// [`check`] for a document of any kind: a client's, a server's or a group's. Only
/// [`Group::check`](super::Group::check) can tell whether a group's members exist.
///
/// The error has no setting's value, so a tool may print it.
pub fn check_any(registry: &Registry, document: impl AsRef<[u8]>) -> Result<(), Error> {
    let document = Document::parse(document.as_ref())?;
    let check =
        |part: &Document, side| Compiled::new(part, registry, side, &Products::default()).map(drop);
    let checked = if group::is_for_a_group(&document) {
        let members = group::named_in(&document);
        let parts = group::split_among(&document, &members)?;
        parts.iter().zip(members).try_for_each(|(part, (_, side))| check(part, side))
    } else {
        check(&document, Side::Client).or_else(|error| {
            let is_a_servers = document.root.get("end_older_calls").is_some();
            let as_server = check(&document, Side::Server);
            if is_a_servers { as_server } else { as_server.map_err(|_| error) }
        })
    };
    checked.map_err(Error::into_public)
}

/// A valid document. `Display` prints its policy with the settings, which may be secrets, and
/// `Debug` prints it without them.
#[derive(Clone)]
pub struct Checked<P> {
    /// The policy that a source would publish.
    pub policy: P,
    summary: String,
    document: Arc<Document>,
}

impl<P: AnyPolicy> Checked<P> {
    /// Makes the checks that publication would, on a channel or server with these `methods`: that
    /// each rule matches one, and that retry is for those that are idempotent.
    pub fn against(self, methods: &Methods) -> Result<Self, Error> {
        match self.policy.clone().into_stored().validate_for(methods) {
            Ok(_) => Ok(self),
            Err(refusal) => Err(explain_refusal(&self.document, refusal)),
        }
    }
}

impl<P> Display for Checked<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

impl<P: Debug> Debug for Checked<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checked").field("policy", &self.policy).finish_non_exhaustive()
    }
}
