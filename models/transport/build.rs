//! Writes a test for each public function in `src/models`.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/models");
    let mut tests = String::new();
    for entry in fs::read_dir("src/models")? {
        let file = entry?.path();
        let module = file.file_stem().ok_or("a file has no name")?.display();
        writeln!(tests, "mod {module} {{")?;
        for line in fs::read_to_string(&file)?.lines() {
            let Some(name) = line.strip_prefix("pub fn ").and_then(|it| it.split('(').next())
            else {
                continue;
            };
            let model = format!("retune_transport_models::models::{module}::{name}");
            writeln!(tests, "#[test] fn {name}() {{ {model}() }}")?;
        }
        writeln!(tests, "}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("tests.rs"), tests)?)
}
