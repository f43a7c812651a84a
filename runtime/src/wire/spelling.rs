//! Fixed words, which are read in any letter case and with any of `-`, `_` or a space.

/// Whether `text` is a spelling of `word`, as `Built_In` is of `built-in`.
pub(crate) fn is_spelt(text: &str, word: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|it| !b"-_ ".contains(it)).map(|it| it.to_ascii_lowercase())
    }
    letters(text).eq(letters(word))
}
