//! What a source keeps for the next start: its last good documents, and those that were rolled back.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use prost::Message;

use crate::config::{Error, disk};

const MAX_ROLLED_BACK: usize = 64;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Memory {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    documents: Vec<Bytes>,
    /// Each member's place in `documents`. A rollback leaves members with different ones.
    #[prost(btree_map = "string, uint64", tag = 2)]
    members: BTreeMap<String, u64>,
    /// Oldest first.
    #[prost(message, repeated, tag = 3)]
    rolled_back: Vec<RolledBack>,
}

#[derive(Clone, PartialEq, Message)]
struct RolledBack {
    #[prost(uint64, tag = 1)]
    digest: u64,
    #[prost(string, tag = 2)]
    reason: String,
}

impl Memory {
    pub(super) fn last_good(&self, member: &str) -> Option<&Bytes> {
        self.documents.get(usize::try_from(*self.members.get(member)?).ok()?)
    }

    pub(super) fn has_documents(&self) -> bool {
        !self.documents.is_empty()
    }

    pub(super) fn set_last_good<'a>(&mut self, each: impl Iterator<Item = (&'a str, &'a Bytes)>) {
        (self.documents, self.members) = Default::default();
        for (member, document) in each {
            let place = self.documents.iter().position(|it| it == document).unwrap_or_else(|| {
                self.documents.push(document.clone());
                self.documents.len() - 1
            });
            self.members.insert(member.to_owned(), place as u64);
        }
    }

    pub(super) fn add_rollback(&mut self, document: &[u8], reason: String) {
        if self.rolled_back.len() >= MAX_ROLLED_BACK {
            self.rolled_back.remove(0);
        }
        self.rolled_back.push(RolledBack { digest: digest(document), reason });
    }

    /// Why `document` was rolled back, if it was.
    pub(super) fn rollback_of(&self, document: &[u8]) -> Option<&str> {
        let digest = digest(document);
        self.rolled_back.iter().find(|it| it.digest == digest).map(|it| it.reason.as_str())
    }

    /// A file that does not exist is an empty memory.
    pub(super) fn load(path: &Path) -> Result<Self, Error> {
        let failed = |cause: io::Error| Error::unreachable(&disk::origin(path), cause);
        let bytes = match std::fs::metadata(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            // Opening a pipe could block for ever.
            Ok(file) if !file.is_file() => Err(io::Error::other("it is not a regular file")),
            _ => std::fs::read(path),
        };
        let bytes = bytes.map_err(failed)?;
        (bytes.split_first_chunk())
            .filter(|(checksum, rest)| **checksum == digest(rest).to_be_bytes())
            .and_then(|(_, rest)| Self::decode(rest).ok())
            .ok_or_else(|| failed(io::Error::other("it is damaged")))
    }

    /// Replaces the file whole or not at all. A temporary file has mode 0600.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let bytes = self.encode_to_vec();
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&[&digest(&bytes).to_be_bytes()[..], &bytes].concat())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|refusal| refusal.error)
    }
}

fn digest(bytes: &[u8]) -> u64 {
    (bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes))
}
