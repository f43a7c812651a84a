//! A temporary workspace that holds a copy of `core` and `models` and nothing else.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Result;

/// Paths given to a sandbox are relative to its root.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Result<Self> {
        let origin = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let sandbox = Self(TempDir::with_prefix("retune-mutate-")?);
        let packages = [files(&origin, "core".as_ref())?, files(&origin, "models".as_ref())?];
        for file in packages.concat().into_iter().chain(["Cargo.lock".into()]) {
            let copy = sandbox.root().join(&file);
            fs::create_dir_all(copy.with_file_name(""))?;
            fs::copy(origin.join(file), copy)?;
        }
        let manifest = fs::read_to_string(origin.join("Cargo.toml"))?;
        let (before, members) = manifest.split_once("members = [").ok_or("no members listed")?;
        let (_, after) = members.split_once(']').ok_or("the list of members does not end")?;
        let manifest = format!(r#"{before}members = ["core", "models"]{after}"#);
        fs::write(sandbox.root().join("Cargo.toml"), manifest)?;
        Ok(sandbox)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self, file: &Path) -> Result<String> {
        Ok(fs::read_to_string(self.root().join(file))?)
    }

    /// Runs `work` while `file` holds `source`.
    pub fn with_file<T>(
        &self,
        file: &Path,
        source: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let original = self.read(file)?;
        fs::write(self.root().join(file), source)?;
        let result = work();
        fs::write(self.root().join(file), original)?;
        result
    }
}

/// Every file under `directory`, sorted. Both are relative to `root`.
pub fn files(root: &Path, directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(directory))? {
        let path = directory.join(entry?.file_name());
        if root.join(&path).is_dir() {
            found.extend(files(root, &path)?);
        } else {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
