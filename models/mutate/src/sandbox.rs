//! A temporary copy of the workspace.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Result;

/// Paths given to a sandbox are relative to its root.
pub struct Sandbox {
    copy: TempDir,
    /// It outlasts the copy, so that the next run need not build the dependencies.
    pub build_directory: PathBuf,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let origin = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let sandbox = Self {
            copy: TempDir::with_prefix("retune-mutate-")?,
            build_directory: origin.join("target/mutate"),
        };
        for file in files(&origin, "".as_ref())? {
            let copy = sandbox.root().join(&file);
            fs::create_dir_all(copy.with_file_name(""))?;
            fs::copy(origin.join(file), copy)?;
        }
        Ok(sandbox)
    }

    pub fn root(&self) -> &Path {
        self.copy.path()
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

/// Every source file under `directory`, sorted. Both are relative to `root`.
pub fn files(root: &Path, directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(directory))? {
        let name = entry?.file_name();
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = directory.join(name);
        if root.join(&path).is_dir() {
            found.extend(files(root, &path)?);
        } else {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
