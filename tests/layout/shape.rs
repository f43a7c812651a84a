//! The crates' jobs, the tools and the top level, which are fixed.

use std::collections::BTreeSet;
use std::fs;

use crate::{files, root, sources, words};

const FOLDERS: [&str; 6] = ["core", "runtime", "models", "fuzz", "benches", "tests"];
const OPTIONAL_FOLDERS: [&str; 4] = ["cli", "docs", "examples", ".ci"];

/// The names in each table of dependencies of a manifest.
fn dependencies(manifest: &str) -> BTreeSet<String> {
    let manifest = fs::read_to_string(root().join(manifest)).unwrap();
    let tables = manifest.split("\n[").filter_map(|table| table.split_once("dependencies]\n"));
    let lines = tables.flat_map(|(_, entries)| entries.lines()).filter(|it| !it.starts_with('#'));
    let names = lines.filter_map(|line| line.split([' ', '.']).next());
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[test]
fn the_top_level_has_only_its_own_folders() {
    let entries = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap());
    let folders = entries.filter(|it| it.path().is_dir()).map(|it| it.file_name().into_string());
    // Builds, tools and editors leave folders of their own.
    let is_ours = |name: &String| {
        name != "target" && !name.starts_with("mutants.out") && !name.starts_with('.')
    };
    let folders = folders.map(Result::unwrap).filter(is_ours);
    let required: BTreeSet<_> =
        folders.filter(|it| !OPTIONAL_FOLDERS.contains(&it.as_str())).collect();
    assert_eq!(required, BTreeSet::from(FOLDERS.map(str::to_owned)));
    assert!(["Cargo.toml", "VERIFICATION.md"].iter().all(|file| root().join(file).is_file()));
}

#[test]
fn the_tests_are_one_crate() {
    let files = files("tests");
    let manifests: Vec<_> = files.iter().filter(|file| file.ends_with("Cargo.toml")).collect();
    assert_eq!(manifests, ["Cargo.toml"]);
    assert!(!files.iter().any(|file| file.starts_with("tests")));
}

#[test]
fn core_is_small_and_needs_only_std() {
    assert_eq!(dependencies("core/Cargo.toml"), BTreeSet::new());
    let sources = sources("core/src");
    let code = sources.iter().flat_map(|(_, source)| source.lines()).filter(|it| !it.is_empty());
    let lines = code.count();
    assert!(lines < 900, "core has {lines} lines of code");
    for module in ["cell", "chain", "budget.rs"] {
        assert!(sources.iter().any(|(file, _)| file.starts_with(module)), "core has no {module}");
    }
}

#[test]
fn only_core_ships_unsafe_code() {
    let has_unsafe =
        |folder| sources(folder).iter().any(|(_, it)| words(it).any(|word| word == "unsafe"));
    assert!(has_unsafe("core/src") && !has_unsafe("runtime/src") && !has_unsafe("models/src"));
}

#[test]
fn each_crate_depends_directly_on_its_tools() {
    let tools: [(&str, &[&str]); 4] = [
        ("runtime/Cargo.toml", &["retune-core", "h2", "tokio"]),
        ("models/Cargo.toml", &["loom", "shuttle"]),
        ("models/checks/Cargo.toml", &["proptest"]),
        ("benches/Cargo.toml", &["iai-callgrind", "criterion", "arc-swap", "crossbeam-epoch"]),
    ];
    for (manifest, tools) in tools {
        let found = dependencies(manifest);
        let missing: Vec<_> = tools.iter().filter(|tool| !found.contains(**tool)).collect();
        assert!(missing.is_empty(), "{manifest} lacks {missing:?}");
    }
}

#[test]
fn h2_is_the_published_crate() {
    let lock = fs::read_to_string(root().join("Cargo.lock")).unwrap();
    let h2 = lock.split("[[package]]").find(|package| package.contains("name = \"h2\"")).unwrap();
    assert!(h2.contains("source = \"registry+"), "{h2}");
}
