//! Generates the echo stubs with a `Bytes` payload, so that copying it is no part of any stack's
//! cost. A second set shares their messages and uses `LeanCodec`.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../protos/proto");
    let descriptors = protox::compile(["echo.proto"], ["../protos/proto"])?;
    let stubs = || tonic_prost_build::configure().build_transport(false).bytes(".");
    stubs().compile_fds(descriptors.clone())?;

    let lean = PathBuf::from(std::env::var("OUT_DIR")?).join("lean");
    std::fs::create_dir_all(&lean)?;
    let stubs = stubs().out_dir(lean).extern_path(".echo", "crate::stubs");
    Ok(stubs.codec_path("retune::LeanCodec").compile_fds(descriptors)?)
}
