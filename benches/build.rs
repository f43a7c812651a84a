//! Generates the echo stubs with a `Bytes` payload, so that copying it is no part of any stack's
//! cost.

use std::path::Path;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../tests/support/proto");
    let descriptors = protox::compile(["echo.proto"], ["../tests/support/proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("echo.bin"), descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?)
}
