//! A document as text and as a tree. What its keys mean is up to `compile`.

mod decode;
mod duration;
mod fault;
mod key;
mod spelling;
mod syntax;
mod tree;

pub(super) use self::fault::Fault;
pub(super) use self::tree::{ABSENT, Node, Value};
use super::{Error, MAX_DOCUMENT_BYTES, Place};

pub(super) struct Document {
    text: String,
    pub(super) root: Node,
}

impl Document {
    /// TOML or JSON.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse_with(bytes, syntax::toml_or_json)
    }

    pub(super) fn parse_json(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse_with(bytes, syntax::json)
    }

    fn parse_with(bytes: &[u8], parser: syntax::Parser) -> Result<Self, Error> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(Error::TooLarge);
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let root = if is_malformed {
            Err(Fault::new(text.find(char::REPLACEMENT_CHARACTER), "not UTF-8; save it as UTF-8"))
        } else {
            syntax::parse(&text, parser)
        };
        match root {
            Ok(root) => Ok(Self { text: text.into_owned(), root }),
            Err(fault) => Err(explain(&fault, &text, "")),
        }
    }

    /// Gives a fault its line, column and key.
    pub(super) fn explain(&self, fault: &Fault) -> Error {
        let path = fault.offset.and_then(|offset| self.root.path_to(offset)).unwrap_or_default();
        explain(fault, &self.text, path.strip_prefix('.').unwrap_or(&path))
    }
}

fn explain(fault: &Fault, text: &str, key: &str) -> Error {
    let position = fault.offset.map(|offset| {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|&character| character != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    });
    Error::invalid(Place { position, key: key.to_owned() }, &fault.reason, fault.cause.clone())
}
