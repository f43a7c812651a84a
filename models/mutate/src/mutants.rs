//! The ways to break Retune: each ordering in core weakened, and each listed fault.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::faults::{FAULTS, Fault};
use crate::sandbox::{Sandbox, files};
use crate::suite::Target;

/// One file with one fault in it.
pub struct Mutant {
    pub name: String,
    pub file: PathBuf,
    pub source: String,
    /// Each of these targets must have a model that fails.
    pub targets: &'static [Target],
    /// Part of the name of a model to try first.
    pub hint: &'static str,
}

const WEAKER: [(&str, &[&str]); 4] = [
    ("Acquire", &["Relaxed"]),
    ("Release", &["Relaxed"]),
    ("AcqRel", &["Acquire", "Release", "Relaxed"]),
    ("SeqCst", &["Relaxed"]),
];

/// The mutants whose names contain `wanted`.
pub fn named(sandbox: &Sandbox, wanted: &str) -> Result<Vec<Mutant>> {
    let mut mutants = Vec::new();
    for file in files(sandbox.root(), "core/src".as_ref())? {
        mutants.extend(weakened_orderings(&file, &sandbox.read(&file)?));
    }
    if mutants.is_empty() {
        return Err("found no orderings in core/src".into());
    }
    mutants.retain(|mutant| mutant.name.contains(wanted));
    for fault in FAULTS {
        let name = format!("{}: {}", fault.file, fault.name);
        if name.contains(wanted) {
            mutants.push(Mutant { name, ..fault.apply(sandbox)? });
        }
    }
    Ok(mutants)
}

/// Looks for bare names outside comments, so importing an ordering does not hide it.
fn weakened_orderings(file: &Path, source: &str) -> Vec<Mutant> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut mutants = Vec::new();
    for (ordering, weaker) in WEAKER {
        for (at, _) in source.match_indices(ordering) {
            let (before, after) = (&source[..at], &source[at + ordering.len()..]);
            let commented = before.rsplit('\n').next().is_some_and(|line| line.contains("//"));
            if commented || before.ends_with(in_word) || after.starts_with(in_word) {
                continue;
            }
            let line = before.split('\n').count();
            mutants.extend(weaker.iter().map(|weaker| Mutant {
                name: format!("{}:{line}: {ordering} to {weaker}", file.display()),
                file: file.into(),
                source: [before, weaker, after].concat(),
                // shuttle runs every ordering as `SeqCst`.
                targets: &[Target::Loom],
                hint: "",
            }));
        }
    }
    mutants
}

impl Fault {
    fn apply(&self, sandbox: &Sandbox) -> Result<Mutant> {
        let Self { name, file, edits, targets, hint } = *self;
        let mut source = sandbox.read(file.as_ref())?;
        for (old, new) in edits {
            if source.matches(old).count() != 1 {
                return Err(format!("{name}: {file} must contain `{old}` exactly once").into());
            }
            source = source.replace(old, new);
        }
        Ok(Mutant { name: name.into(), file: file.into(), source, targets, hint })
    }
}
