//! Generates stubs as any tonic user would, and keeps the descriptor set.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let descriptors = protox::compile(["orders.proto"], ["."])?;
    std::fs::write(std::env::var("OUT_DIR")? + "/orders.bin", descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(descriptors)?)
}
