//! Compiles many faults into one build, each behind a switch, and turns them on one at a time.
//!
//! An expression `old` becomes `if is_mutant(N) { new } else { old }`. A model catches a fault if it
//! passes with every switch off, and fails with that one on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;

use crate::Result;
use crate::sandbox::Sandbox;
use crate::suite::{Suite, Target, Verdict};

pub struct Switched {
    pub name: &'static str,
    /// The path from `runtime/src`.
    pub file: &'static str,
    /// The text to replace. It must occur exactly once, so a fault cannot quietly stop applying.
    /// The part between `«` and `»` is the expression, and any other part only locates it. White
    /// space does not count.
    pub old: &'static str,
    pub new: &'static str,
    pub target: Target,
    /// Part of the name of a model to try first. It only saves time.
    pub hint: &'static str,
}

impl Switched {
    pub fn full_name(&self) -> String {
        format!("runtime/src/{}: {} (switched, for {})", self.file, self.name, self.target.name())
    }

    /// Where the expression is in `source`.
    fn locate(&self, source: &str) -> Result<Range<usize>> {
        let dense = |text: &str| text.split_whitespace().collect::<String>();
        let (before, rest) = self.old.split_once('«').unwrap_or(("", self.old));
        let (old, after) = rest.split_once('»').unwrap_or((rest, ""));
        let [before, old, after] = [before, old, after].map(dense);
        let (haystack, needle) = (dense(source), [&*before, &old, &after].concat());
        let [(at, _)] = haystack.match_indices(&needle).collect::<Vec<_>>()[..] else {
            return Err(
                format!("{} must contain `{}` exactly once", self.full_name(), self.old).into()
            );
        };
        let visible = source.char_indices().filter(|(_, it)| !it.is_whitespace());
        let offsets: Vec<_> = visible.flat_map(|(at, it)| at..at + it.len_utf8()).collect();
        let start = at + before.len();
        Ok(offsets[start]..offsets[start + old.len() - 1] + 1)
    }
}

/// Returns how many of `faults` no model catches. It leaves the switches in the sandbox.
/// `rt` is the file that the faults' targets know as `crate::rt`.
pub fn survivors(sandbox: &Sandbox, faults: &[&Switched], rt: &str) -> Result<usize> {
    if faults.is_empty() {
        return Ok(0);
    }
    let selection = sandbox.root().join("mutant");
    install(sandbox, faults, rt, &selection.to_string_lossy())?;
    let targets = BTreeSet::from_iter(faults.iter().map(|fault| fault.target));
    let suite = Suite::build(sandbox, &Vec::from_iter(targets))?;
    let (models, mut known_to_pass, mut survivors) = (suite.models()?, BTreeSet::new(), 0);

    'faults: for (number, fault) in faults.iter().enumerate() {
        println!("\n{}", fault.full_name());
        let mut own: Vec<_> = models.iter().filter(|model| model.target == fault.target).collect();
        own.sort_by_key(|model| !model.name.contains(fault.hint));
        fs::write(&selection, number.to_string())?;
        for model in own {
            let Verdict::Failed { reason } = suite.run(model)? else { continue };
            // A switch also removes scheduling points, so a sample may miss an outcome by luck.
            if reason.contains("an outcome was never reached") {
                continue;
            }
            fs::remove_file(&selection)?;
            if known_to_pass.insert(model)
                && let Verdict::Failed { reason } = suite.run(model)?
            {
                return Err(format!("{model} fails with no mutation: {reason}").into());
            }
            println!("  caught by {model}\n    {reason}");
            continue 'faults;
        }
        println!("  SURVIVED {}", fault.target.name());
        survivors += 1;
    }
    Ok(survivors)
}

/// The file at `selection` will hold the number of the switch that is on.
fn install(sandbox: &Sandbox, faults: &[&Switched], rt: &str, selection: &str) -> Result<()> {
    let mut insertions = BTreeMap::<_, Vec<_>>::new();
    for (number, fault) in faults.iter().enumerate() {
        let file = format!("runtime/src/{}", fault.file);
        let Range { start, end } = fault.locate(&sandbox.read(file.as_ref())?)?;
        let switch = format!("(if crate::rt::is_mutant({number}) {{ {} }} else {{ ", fault.new);
        insertions.entry(file).or_default().extend([(start, switch), (end, " })".into())]);
    }
    for (file, mut insertions) in insertions {
        let mut source = sandbox.read(file.as_ref())?;
        insertions.sort();
        insertions.iter().rev().for_each(|(at, text)| source.insert_str(*at, text));
        fs::write(sandbox.root().join(file), source)?;
    }
    let is_mutant = format!(
        "pub(crate) fn is_mutant(number: usize) -> bool {{
            static ON: std::sync::LazyLock<Option<usize>> =
                std::sync::LazyLock::new(|| std::fs::read_to_string({selection:?}).ok()?.parse().ok());
            *ON == Some(number)
        }}"
    );
    Ok(fs::write(sandbox.root().join(rt), sandbox.read(rt.as_ref())? + &is_mutant)?)
}
