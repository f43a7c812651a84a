//! Inside the runtime, imports run one way.

use std::fs;
use std::path::Path;

use crate::{sources, without_comments, words};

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

#[test]
fn no_module_imports_a_later_one() {
    let root = fs::read_to_string(crate::root().join("runtime/src/lib.rs")).unwrap();
    let mut faults = Vec::new();
    for (file, source) in sources("runtime/src") {
        let later = later_modules(&file, &source, &root);
        faults.extend(later.iter().map(|module| format!("{} imports {module}", file.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_one_module_names_h2() {
    let names_h2 = |(_, source): &(_, String)| source.contains("h2::") || source.contains("use h2");
    let files = sources("runtime/src").into_iter().filter(names_h2).map(|(file, _)| file);
    let (inside, outside): (Vec<_>, Vec<_>) =
        files.partition(|it| it.starts_with("transport/http2"));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:?}");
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
