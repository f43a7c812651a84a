//! A set of status codes.

use std::fmt;

use tonic::Code;

use crate::wire::status;

/// The status codes that earn another attempt. The default is UNAVAILABLE alone.
///
/// ```
/// use retune::Codes;
/// use tonic::Code;
///
/// let codes = Codes::from([Code::Unavailable, Code::ResourceExhausted]);
/// assert!(codes.contains(Code::Unavailable) && !codes.contains(Code::Aborted));
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Codes(u32);

impl Codes {
    /// Whether `code` is one of them.
    pub fn contains(self, code: Code) -> bool {
        self.0 & (1 << code as u32) != 0
    }

    /// The codes, by number.
    pub fn iter(self) -> impl Iterator<Item = Code> {
        (0..=Code::Unauthenticated as i32).map(Code::from).filter(move |code| self.contains(*code))
    }
}

impl Default for Codes {
    fn default() -> Self {
        [Code::Unavailable].into()
    }
}

impl FromIterator<Code> for Codes {
    fn from_iter<T: IntoIterator<Item = Code>>(codes: T) -> Self {
        Self(codes.into_iter().fold(0, |set, code| set | (1 << code as u32)))
    }
}

impl<const N: usize> From<[Code; N]> for Codes {
    fn from(codes: [Code; N]) -> Self {
        codes.into_iter().collect()
    }
}

impl fmt::Debug for Codes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(status::name)).finish()
    }
}
