//! Protobuf's JSON mapping, in which a field has several spellings and a number may be quoted.

use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;

use crate::config::document::{Fault, Node, Value};
use crate::wire::spelling::is_spelt;

/// A message. Fields that nobody asks for are ignored.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a Node);

impl<'a> Fields<'a> {
    /// Protobuf reads `maxAttempts` and `max_attempts`, and Go reads any letter case.
    pub(super) fn get(self, name: &str) -> Result<Option<&'a Node>, Fault> {
        let is_it =
            |(key, node): &(&String, &Node)| is_spelt(key, name) && node.value != Value::Null;
        let mut found = self.0.entries()?.iter().filter(is_it).map(|(_, node)| node);
        match (found.next(), found.next()) {
            (_, Some(again)) => Err(again.fault(format_args!("`{name}` is given twice"))),
            (once, None) => Ok(once),
        }
    }

    pub(super) fn required(self, name: &str) -> Result<&'a Node, Fault> {
        self.get(name)?.ok_or_else(|| self.0.fault(format_args!("`{name}` is missing")))
    }

    pub(super) fn value<T: Deserialize<'a>>(self, name: &str) -> Result<Option<T>, Fault> {
        self.get(name)?.map(Node::decode).transpose()
    }

    pub(super) fn message(self, name: &str) -> Result<Option<Self>, Fault> {
        Ok(self.get(name)?.map(Self))
    }

    pub(super) fn repeated(self, name: &str) -> Result<impl Iterator<Item = Self>, Fault> {
        Ok(self.get(name)?.map_or(Ok(&[][..]), Node::list)?.iter().map(Self))
    }
}

/// A number that is `allowed`, as `is_valid` decides.
pub(super) fn number<'a, T: Deserialize<'a> + FromStr + Display + Copy>(
    node: &'a Node,
    allowed: &str,
    is_valid: impl Fn(T) -> bool,
) -> Result<T, Fault> {
    let quoted = node.decode::<&str>().ok().and_then(|digits| digits.parse().ok());
    match quoted.map_or_else(|| node.decode(), Ok)? {
        number if is_valid(number) => Ok(number),
        number => Err(node.fault(format_args!("it must be {allowed}, but is {number}"))),
    }
}
