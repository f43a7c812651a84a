//! Generates stock tonic stubs and a descriptor set for each proto, and connectrpc's stubs for
//! one, without `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=support/proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for name in ["echo", "interop"] {
        let descriptors = protox::compile([format!("{name}.proto")], ["support/proto"])?;
        fs::write(out.join(format!("{name}.bin")), descriptors.encode_to_vec())?;
        tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?;
    }
    connectrpc_build::Config::new()
        .descriptor_set(out.join("echo.bin"))
        .files(&["echo.proto"])
        .out_dir(out.join("connect"))
        .include_file("mod.rs")
        .generate_json(false)
        .emit_rerun_directives(false)
        .compile()?;
    Ok(())
}
