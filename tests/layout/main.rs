//! Inside the runtime, imports run one way.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may name only itself and those before it. Any other is assembly, which comes last.
const ORDER: [&str; 12] = [
    "rt",
    "error",
    "contain",
    "wire",
    "interceptor",
    "policy",
    "engine",
    "telemetry",
    "attempt",
    "call",
    "balance",
    "transport",
];

fn rank(module: &str) -> usize {
    ORDER.iter().position(|known| *known == module).unwrap_or(ORDER.len())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn without_comments(source: &str) -> String {
    source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The names that follow `prefix`: one, or each in a `{..}` group.
fn names_after<'a>(source: &'a str, prefix: &str) -> Vec<&'a str> {
    let names = source.match_indices(prefix).flat_map(|(at, _)| {
        let rest = &source[at + prefix.len()..];
        let group = rest.strip_prefix('{').and_then(|group| group.split([';', '}']).next());
        group.unwrap_or(rest).split(',').take(if group.is_some() { usize::MAX } else { 1 })
    });
    names.filter_map(|item| words(item).next()).collect()
}

/// The modules after its own that a file names. `root` is `lib.rs`, whose re-exports hide none.
fn later_modules(file: &Path, source: &str, root: &str) -> Vec<String> {
    let own = file.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let source = without_comments(source);
    let names = [names_after(&source, "crate::"), names_after(&source, &"super::".repeat(depth))];
    let modules = names.concat().into_iter().map(|name| {
        let export = root.split("use self::").skip(1).filter_map(|it| it.split(';').next());
        let home = export
            .filter(|export| words(export).any(|word| word == name))
            .find_map(|it| words(it).next());
        home.filter(|_| !ORDER.contains(&name)).unwrap_or(name)
    });
    modules.filter(|module| rank(module) > rank(&own)).map(str::to_owned).collect()
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn no_module_imports_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let mut faults = Vec::new();
    for path in files(&source) {
        let file = path.strip_prefix(&source).unwrap();
        let later = later_modules(file, &fs::read_to_string(&path).unwrap(), &root);
        faults.extend(later.iter().map(|module| format!("{} imports {module}", file.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_check_sees_each_way_to_name_a_module() {
    let root = "pub use self::channel::{Channel, ChannelBuilder};\npub use self::error::Error;";
    let found = |source| later_modules("policy/rule.rs".as_ref(), source, root);
    assert_eq!(found("use crate::engine::Engine;"), ["engine"]);
    assert_eq!(found("use crate::{Error, Channel};"), ["channel"]);
    assert_eq!(found("fn f() { super::super::call::g() }"), ["call"]);
    assert!(found("/// [`Channel`](crate::Channel)\nuse crate::wire::status;").is_empty());
}
