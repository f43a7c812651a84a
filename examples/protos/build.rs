//! Generates the shop's stock tonic stubs and its descriptor set, without `protoc`.

use std::path::Path;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["orders.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("orders.bin"), descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().build_transport(false).compile_fds(descriptors)?)
}
