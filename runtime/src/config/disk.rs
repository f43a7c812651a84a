//! Reads a document's file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::{Error, MAX_DOCUMENT_BYTES};

/// A file's name in errors and logs.
pub(super) fn origin(path: &Path) -> String {
    format!("the file {path:?}")
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    const LIMIT: u64 = MAX_DOCUMENT_BYTES as u64;
    let failed = |cause: io::Error| match cause.kind() {
        io::ErrorKind::NotFound => Error::Missing { origin: origin(path) },
        _ => Error::unreachable(&origin(path), cause),
    };
    let metadata = fs::metadata(path).map_err(failed)?;
    // Opening a pipe could block for ever.
    if !metadata.is_file() {
        return Err(Error::unreachable(&origin(path), "it is not a regular file"));
    }
    if metadata.len() > LIMIT {
        return Err(Error::TooLarge);
    }
    // It may have grown since. One byte over the limit is enough for the parser to refuse it.
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes))
        .map_err(failed)?;
    Ok(bytes)
}
