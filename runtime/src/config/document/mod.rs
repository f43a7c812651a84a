//! A document as text and as a tree. What its keys mean is up to `compile`.

mod decode;
pub(crate) mod duration;
#[cfg(feature = "admin")]
mod edit;
mod fault;
mod key;
#[cfg(feature = "admin")]
mod print;
mod secrets;
mod spelling;
mod syntax;
mod tree;

use std::sync::Arc;

#[cfg(feature = "admin")]
pub(crate) use self::edit::Edit;
pub(crate) use self::fault::Fault;
#[cfg(feature = "admin")]
pub(crate) use self::print::dotted_key;
pub(crate) use self::secrets::{FROM_CODE, HIDDEN};
pub(crate) use self::tree::{ABSENT, Node, Value};
use super::{Error, MAX_DOCUMENT_BYTES, Place};

pub(crate) struct Document {
    /// `None` if it was never text, so that its places have keys and no lines.
    text: Option<Arc<str>>,
    /// The tree in which places are looked up. For a member's part, it is the group's.
    whole: Arc<Node>,
    /// The member whose part this is.
    member: Option<String>,
    pub(crate) root: Node,
}

impl Document {
    /// TOML or JSON.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Error> {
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
            Ok(root) => Ok(Self::new(Some(text.into()), root)),
            Err(Fault { offset, reason, cause, .. }) => {
                let position = offset.map(|offset| position(&text, offset));
                Err(Error::invalid(Place { position, key: String::new() }, &reason, cause))
            }
        }
    }

    /// A document that was never text. Its nodes are numbered, so that an error finds its key.
    #[cfg(feature = "admin")]
    pub(crate) fn of_tree(mut root: Node) -> Self {
        let mut numbers = 0..;
        root.renumber(&mut || numbers.next());
        Self::new(None, root)
    }

    fn new(text: Option<Arc<str>>, root: Node) -> Self {
        Self { text, whole: Arc::new(root.clone()), member: None, root }
    }

    /// One member's document, whose errors have their places in this one.
    pub(super) fn part(&self, member: &str, root: Node) -> Self {
        let (text, whole) = (self.text.clone(), Arc::clone(&self.whole));
        Self { text, whole, member: Some(member.to_owned()), root }
    }

    /// Gives a fault its line, column and key.
    pub(crate) fn explain(&self, fault: &Fault) -> Error {
        let path = fault.offset.and_then(|offset| self.whole.path_to(offset)).unwrap_or_default();
        let position = self.text.as_ref().zip(fault.offset).map(|(text, at)| position(text, at));
        // A place under `*` does not say which member refused it.
        let is_shared = path.split('.').nth(2) == Some("\"*\"");
        let member = self.member.as_ref().filter(|name| is_shared && *name != "*");
        let member = member.map(|name| format!("for `{name}`, ")).unwrap_or_default();
        let in_full = |reason: &str| format!("{member}{reason}{}", fault.choices);

        let key = path.strip_prefix('.').unwrap_or(&path).to_owned();
        let error =
            Error::invalid(Place { position, key }, &in_full(&fault.reason), fault.cause.clone());
        let is_setting = path.split('.').any(|key| key == "settings");
        match fault.offset.filter(|_| is_setting).and_then(|offset| self.root.at(offset)) {
            Some(setting) => error.or_in_public(&in_full(&setting.redact(&fault.reason))),
            None => error,
        }
    }
}

/// The line and the column, both from 1.
fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|&character| character != '\n').count();
    (before.matches('\n').count() + 1, column + 1)
}
