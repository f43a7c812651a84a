//! Generates stock tonic stubs and a descriptor set for each proto, without `protoc`.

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
    Ok(())
}
