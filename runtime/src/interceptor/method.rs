//! What was declared about the method of a call.

/// How many messages a call sends each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// One request and one reply.
    Unary,
    /// Many requests and one reply.
    ClientStreaming,
    /// One request and many replies.
    ServerStreaming,
    /// Many of each.
    Duplex,
    /// Unary with an empty reply, for which a [`Channel`](crate::Channel)'s caller does not wait.
    OneWay,
}

/// The method of one call, with what [`Methods`](crate::Methods) declared about it.
#[derive(Clone, Copy, Debug)]
pub struct Method<'a> {
    path: &'a str,
    traits: MethodInfo,
}

impl<'a> Method<'a> {
    /// The path, as in `/shop.Orders/Get`.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The declared shape, or `None` for a method that was not declared.
    pub fn shape(&self) -> Option<Shape> {
        self.traits.shape
    }

    /// Whether the method was declared safe to run twice.
    pub fn is_idempotent(&self) -> bool {
        self.traits.idempotent
    }
}

/// A declaration without its path. The default is an undeclared method.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MethodInfo {
    pub(crate) shape: Option<Shape>,
    pub(crate) idempotent: bool,
}

impl MethodInfo {
    pub(crate) fn at(self, path: &str) -> Method<'_> {
        Method { path, traits: self }
    }

    pub(crate) fn is_retryable(self) -> bool {
        self.idempotent && self.shape == Some(Shape::Unary)
    }

    pub(crate) fn has_one_reply(self) -> bool {
        matches!(self.shape, Some(Shape::Unary | Shape::ClientStreaming | Shape::OneWay))
    }
}
