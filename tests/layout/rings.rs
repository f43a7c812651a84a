//! No files of the runtime import each other in a ring. A `mod.rs` is left out, since it declares its
//! files and holds the types that they extend.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::sources;

/// A module's or an item's path from the crate's root.
type Name = Vec<String>;

/// Each path that a `use` tree names.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.trim().split_once('{') else {
        return vec![tree.trim().to_owned()];
    };
    let mut depth = 0;
    let items = group.trim_end().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    items.flat_map(expand).filter(|it| !it.is_empty()).map(|it| format!("{prefix}{it}")).collect()
}

fn imports(module: &Name, source: &str) -> Vec<Name> {
    let trees = source.split("use ").skip(1).filter_map(|rest| rest.split(';').next());
    let own =
        trees.filter(|it| ["crate::", "self::", "super::"].iter().any(|at| it.starts_with(at)));
    let absolute = |path: String| {
        let mut name = module.clone();
        for part in path.split("::") {
            match part {
                "crate" => name.clear(),
                "super" => _ = name.pop(),
                "self" => {}
                part => name.push(part.to_owned()),
            }
        }
        name
    };
    own.flat_map(expand).map(absolute).collect()
}

/// The module that defines `name`, past any re-exports.
fn home(name: &Name, modules: &BTreeMap<Name, Vec<Name>>) -> Name {
    let length = (0..=name.len()).rfind(|end| modules.contains_key(&name[..*end])).unwrap_or(0);
    let mut exports = modules.get(&name[..length]).into_iter().flatten();
    match exports.find(|it| length < name.len() && it.last() == name.get(length) && *it != name) {
        Some(origin) => home(origin, modules),
        None => name[..length].to_vec(),
    }
}

/// The modules that are in a ring.
fn in_rings(files: &[(PathBuf, String)]) -> Vec<String> {
    let (mut modules, mut roots) = (BTreeMap::new(), BTreeSet::new());
    for (file, source) in files {
        let mut module: Name =
            file.with_extension("").iter().map(|part| part.to_str().unwrap().to_owned()).collect();
        if module.pop_if(|last| last == "mod" || last == "lib").is_some() {
            roots.insert(module.clone());
        }
        modules.insert(module.clone(), imports(&module, source));
    }
    let reaches_itself = |start: &&Name| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![(*start).clone()]);
        while let Some(module) = pending.pop() {
            let used = modules.get(&module).into_iter().flatten().map(|it| home(it, &modules));
            let files = used.filter(|it| *it != module && !roots.contains(it));
            pending.extend(files.filter(|it| seen.insert(it.clone())));
        }
        seen.contains(*start)
    };
    modules.keys().filter(reaches_itself).map(|module| module.join("::")).collect()
}

#[test]
fn no_files_import_each_other() {
    assert_eq!(in_rings(&sources("runtime/src")), [""; 0]);
}

#[test]
fn the_check_sees_a_ring_through_a_re_export() {
    let files = [
        ("call/mod.rs", "pub use self::body::Body; use self::head::Head;"),
        ("call/body.rs", "use super::{head::Head, other::{A, B}};"),
        ("call/head.rs", "use crate::call::Body;"),
        ("call/other.rs", "use super::Shared;"),
    ];
    let files = files.map(|(file, source)| (file.into(), source.to_owned()));
    assert_eq!(in_rings(&files), ["call::body", "call::head"]);
}
