//! Copies core's source once for each checker, into the module of that checker's name.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "loom")]
    for checker in ["loom", "shuttle"] {
        mount(checker)?;
    }
    Ok(())
}

/// Only the meaning of `crate::` changes, so that `crate::sync` is the checker's. Every line keeps
/// its number.
#[cfg(feature = "loom")]
fn mount(checker: &str) -> std::io::Result<()> {
    use std::{env, fs, path::Path};

    let root = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(checker);
    for (path, source) in retune_core::source::FILES {
        let copy = root.join(path);
        fs::create_dir_all(copy.with_file_name(""))?;
        fs::write(copy, source.replace("crate::", &format!("crate::{checker}::")))?;
    }
    let modules = retune_core::source::FILES
        .iter()
        .filter_map(|(path, _)| path.strip_suffix("/mod.rs").or(path.strip_suffix(".rs")))
        .filter(|module| !module.contains('/'))
        // Their examples are core's, which runs them.
        .map(|module| format!("#[cfg(not(doctest))] #[allow(unsafe_code)] pub mod {module};\n"));
    fs::write(root.join("modules.rs"), String::from_iter(modules))
}
