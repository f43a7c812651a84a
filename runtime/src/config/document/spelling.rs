//! The fixed words of a document, in any of their spellings.

use std::time::Duration;

use tonic::Code;

use super::Fault;
use super::tree::{Node, Value};
use crate::Codes;
use crate::wire::spelling::is_spelt;
use crate::wire::status;

impl Node {
    pub(crate) fn is_word(&self, word: &str) -> bool {
        matches!(&self.value, Value::Text(text) if is_spelt(text, word))
    }

    /// Finds this value among `words`, and returns what that word means.
    pub(crate) fn choice<T: Copy>(&self, words: &[(&str, T)]) -> Result<T, Fault> {
        let choices = words.iter().map(|(word, _)| word);
        match (words.iter().find(|(word, _)| self.is_word(word)), &self.value) {
            (Some((_, meaning)), _) => Ok(*meaning),
            (None, Value::Text(text)) => {
                Err(Fault::unknown("value", text, choices).or_at(self.offset))
            }
            (None, _) => Err(self.fault("expected a word in quotes").offering(choices)),
        }
    }

    /// The timeout at `key`, where `Some(None)` is `"none"`.
    pub(crate) fn timeout(&self, key: &str) -> Result<Option<Option<Duration>>, Fault> {
        let read = |node: &Node| if node.is_word("none") { Ok(None) } else { node.decode() };
        self.get(key).map(read).transpose()
    }

    /// A list of status codes, by name or by number.
    pub(crate) fn codes(&self) -> Result<Codes, Fault> {
        self.list()?.iter().map(Self::code).collect()
    }

    fn code(&self) -> Result<Code, Fault> {
        let all = || (0..=Code::Unauthenticated as i32).map(Code::from);
        let is_named = |code: &Code| match &self.value {
            Value::Text(text) => status::is_named(*code, text),
            number => *number == Value::Integer(*code as i128),
        };
        all().find(is_named).ok_or_else(|| {
            let name = self.to_string();
            let failures = all().skip(1).map(status::name);
            Fault::unknown("code", name.trim_matches('"'), failures).or_at(self.offset)
        })
    }
}
