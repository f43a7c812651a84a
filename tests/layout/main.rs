//! The repository keeps its shape: its folders, its tools, and the direction of its imports.

mod imports;
mod primitives;
mod rings;
mod shape;

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Every file under `directory`, with its path from there.
fn files(directory: &str) -> Vec<PathBuf> {
    fn under(directory: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        entries.flat_map(|path| if path.is_dir() { under(&path) } else { vec![path] }).collect()
    }
    let directory = root().join(directory);
    under(&directory).iter().map(|file| file.strip_prefix(&directory).unwrap().into()).collect()
}

/// Each Rust file under `directory`, without its comments and its inline tests.
fn sources(directory: &str) -> Vec<(PathBuf, String)> {
    let is_shipped = |file: &PathBuf| {
        file.extension().is_some_and(|it| it == "rs") && !file.ends_with("tests.rs")
    };
    let read = |file: PathBuf| {
        let source = fs::read_to_string(root().join(directory).join(&file)).unwrap();
        let shipped = source.split("\nmod tests {").next().unwrap();
        (file, without_comments(shipped))
    };
    files(directory).into_iter().filter(is_shipped).map(read).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn without_comments(source: &str) -> String {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.collect::<Vec<_>>().join("\n")
}
