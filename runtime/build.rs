//! Generates the admin service's stubs, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "admin")]
    {
        use protox::prost::Message;

        let descriptors = protox::compile(["retune/admin/v1/admin.proto"], ["proto"])?;
        let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
        std::fs::write(out.join("admin.bin"), descriptors.encode_to_vec())?;
        tonic_prost_build::configure()
            .build_transport(false)
            .btree_map(".")
            .type_attribute(".", "#[derive(serde::Serialize)]")
            .compile_fds(descriptors)?;
    }
    Ok(())
}
