//! Generates the echo stubs with a `Bytes` payload, so that copying it is no part of any stack's
//! cost.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../protos/proto");
    let descriptors = protox::compile(["echo.proto"], ["../protos/proto"])?;
    Ok(tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?)
}
