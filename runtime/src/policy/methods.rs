//! What tonic's stubs do not reveal about a method: its shape, and whether it is idempotent.

use std::fmt;
use std::sync::Arc;

use prost::Message as _;
use prost_types::method_options::IdempotencyLevel;
use prost_types::{DescriptorProto, FileDescriptorSet, MethodDescriptorProto};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Pattern;
use crate::error::Error;
use crate::interceptor::{Method, MethodInfo, Shape};

/// Descriptors seldom include this service, and a rule may name it all the same.
pub(crate) const HEALTH_SERVICE: &str = "grpc.health.v1.Health";

/// Declares the shape and idempotency of methods. It is fixed when a channel or server is built,
/// so no update can make a method retryable.
///
/// ```
/// use retune::{Methods, Shape};
/// # use retune_protos::orders::DESCRIPTORS;
///
/// let described = Methods::from_descriptors(DESCRIPTORS)?.one_way("/shop.Orders/Viewed")?;
/// assert!(described.get("/shop.Orders/Get").is_some_and(|get| get.is_idempotent()));
///
/// let by_path = Methods::new()
///     .idempotent("/shop.Orders/Get")?
///     .declare("/shop.Orders/Watch", Shape::ServerStreaming)?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Methods {
    /// A fast hash is safe here, since peers only look keys up and never add one.
    declared: Arc<FxHashMap<Box<str>, Declaration>>,
    /// How many methods of each service may be retried.
    retryable: Arc<FxHashMap<Box<str>, usize>>,
    /// Descriptors were given, so a path that they lack is a mistake.
    described: bool,
}

#[derive(Clone, Debug, Default)]
struct Declaration {
    traits: MethodInfo,
    /// The reply's type, where descriptors do not show it to be empty.
    nonempty_reply: Option<String>,
}

/// The channel's methods, in a policy that came from a `Control`. A clone shares their tables.
#[derive(Clone, Default)]
pub(crate) struct Declared(pub(crate) Option<Methods>);

/// Each published policy is logged, and a table of every method would drown it.
impl fmt::Debug for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.as_ref().map(|methods| methods.declared.len()))
    }
}

impl Methods {
    /// Declares nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares every method in an encoded `FileDescriptorSet`. One whose `idempotency_level` is
    /// `IDEMPOTENT` or `NO_SIDE_EFFECTS` is idempotent. Concatenate several sets to use them all.
    pub fn from_descriptors(encoded: &[u8]) -> Result<Self, Error> {
        let set = FileDescriptorSet::decode(encoded)
            .map_err(|error| Error::InvalidDescriptors(error.to_string()))?;
        // A set that was built without its imports does not describe `Empty`.
        let mut empty_types = FxHashSet::from_iter([".google.protobuf.Empty".to_owned()]);
        for file in &set.file {
            let scope = if file.package().is_empty() { "" } else { "." };
            let scope = format!("{scope}{}", file.package());
            find_empty_types(&scope, &file.message_type, &mut empty_types);
        }

        let mut methods = Self::new();
        for file in &set.file {
            let dot = if file.package().is_empty() { "" } else { "." };
            for service in &file.service {
                for method in &service.method {
                    let path =
                        format!("/{}{dot}{}/{}", file.package(), service.name(), method.name());
                    methods.edit(&path, |declaration| {
                        *declaration = describe(method, &empty_types);
                        Ok(())
                    })?;
                }
            }
        }
        if methods.is_empty() {
            return Err(Error::InvalidDescriptors("it describes no service methods".to_owned()));
        }
        Ok(Self { described: true, ..methods })
    }

    /// Declares a method's shape. It must agree with descriptors and earlier declarations.
    pub fn declare(mut self, path: &str, shape: Shape) -> Result<Self, Error> {
        self.edit(path, |declaration| {
            match (declaration.traits.shape, shape, &declaration.nonempty_reply) {
                (Some(Shape::Unary), Shape::OneWay, Some(reply)) => {
                    let reason =
                        format!("a one-way method needs an empty reply, but it has {reply}");
                    return Err(invalid(path, reason));
                }
                (None, ..) | (Some(Shape::Unary), Shape::OneWay, None) => {}
                (Some(known), ..) if known == shape => {}
                (Some(known), ..) => {
                    return Err(invalid(path, format!("it is {known:?}, not {shape:?}")));
                }
            }
            declaration.traits.shape = Some(shape);
            Ok(())
        })?;
        Ok(self)
    }

    /// Declares that a method is safe to run twice, and unary unless its shape is already known.
    pub fn idempotent(mut self, path: &str) -> Result<Self, Error> {
        self.edit(path, |Declaration { traits, .. }| {
            traits.shape.get_or_insert(Shape::Unary);
            traits.idempotent = true;
            Ok(())
        })?;
        Ok(self)
    }

    /// Declares a unary method with an empty reply to be [`Shape::OneWay`].
    pub fn one_way(self, path: &str) -> Result<Self, Error> {
        self.declare(path, Shape::OneWay)
    }

    /// What was declared about `path`.
    pub fn get<'a>(&self, path: &'a str) -> Option<Method<'a>> {
        self.declared.get(path).map(|declaration| declaration.traits.at(path))
    }

    pub(crate) fn traits(&self, path: &str) -> MethodInfo {
        self.declared.get(path).map(|declaration| declaration.traits).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.declared.is_empty()
    }

    pub(crate) fn has_one_way(&self) -> bool {
        self.declared.values().any(|declared| declared.traits.shape == Some(Shape::OneWay))
    }

    #[cfg(feature = "config")]
    pub(crate) fn is_described(&self) -> bool {
        self.described
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.declared.keys().map(|path| &**path)
    }

    /// Whether descriptors show that a rule for `pattern` would match no method.
    pub(crate) fn rules_out(&self, pattern: &str) -> bool {
        match Pattern::parse(pattern) {
            Some(parsed) if !self.described || parsed.service() == HEALTH_SERVICE => false,
            Some(Pattern::Service(service)) => !self.retryable.contains_key(service),
            _ => !self.declared.contains_key(pattern),
        }
    }

    /// Whether any method of `service`, or of any service, may be retried.
    pub(crate) fn has_retryable(&self, service: Option<&str>) -> bool {
        match service {
            Some(service) => self.retryable.get(service).is_some_and(|count| *count > 0),
            None => self.retryable.values().any(|count| *count > 0),
        }
    }

    fn edit(
        &mut self,
        path: &str,
        edit: impl FnOnce(&mut Declaration) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let service = check_path(path)?;
        if self.described && !self.declared.contains_key(path) {
            let prefix = format!("/{service}/");
            let mut known: Vec<_> =
                self.declared.keys().filter_map(|known| known.strip_prefix(&prefix)).collect();
            known.sort_unstable();
            let reason = match known.as_slice() {
                [] => format!("the descriptors have no service {service}"),
                _ => format!("the descriptors give {service} only {}", known.join(", ")),
            };
            return Err(invalid(path, reason));
        }
        let declaration = Arc::make_mut(&mut self.declared).entry(path.into()).or_default();
        let retryable = Arc::make_mut(&mut self.retryable).entry(service.into()).or_default();
        *retryable -= usize::from(declaration.traits.is_retryable());
        edit(declaration)?;
        *retryable += usize::from(declaration.traits.is_retryable());
        Ok(())
    }
}

fn describe(method: &MethodDescriptorProto, empty_types: &FxHashSet<String>) -> Declaration {
    let shape = match (method.client_streaming(), method.server_streaming()) {
        (false, false) => Shape::Unary,
        (true, false) => Shape::ClientStreaming,
        (false, true) => Shape::ServerStreaming,
        (true, true) => Shape::Duplex,
    };
    let idempotent = matches!(
        method.options.as_ref().map(|options| options.idempotency_level()),
        Some(IdempotencyLevel::Idempotent | IdempotencyLevel::NoSideEffects)
    );
    let reply = method.output_type().to_owned();
    Declaration {
        traits: MethodInfo { shape: Some(shape), idempotent },
        nonempty_reply: Some(reply).filter(|reply| !empty_types.contains(reply)),
    }
}

fn find_empty_types(scope: &str, messages: &[DescriptorProto], found: &mut FxHashSet<String>) {
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        find_empty_types(&name, &message.nested_type, found);
        if message.field.is_empty() {
            found.insert(name);
        }
    }
}

/// Splits `/package.Service/Method` into its service and method.
pub(crate) fn split_path(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('/')?;
    let slash = path.bytes().position(|byte| byte == b'/')?;
    Some((&path[..slash], &path[slash + 1..]))
}

/// Returns the service of a well-formed path.
fn check_path(path: &str) -> Result<&str, Error> {
    match Pattern::parse(path) {
        Some(Pattern::Method { service }) => Ok(service),
        _ => Err(invalid(path, "a path has the form /package.Service/Method".to_owned())),
    }
}

fn invalid(path: &str, reason: String) -> Error {
    Error::InvalidMethod { path: path.to_owned(), reason }
}
