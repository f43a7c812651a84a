//! Valid documents, and the `live-config` example's registry that they are written for.

pub use retune_parser_checks::documents::{SERVICE_CONFIG, check_document, check_service_config};
pub use retune_parser_checks::registry;

/// The commented sample.
pub const SAMPLE: &str = include_str!("../../examples/policy.toml");
/// The same policy in JSON.
pub const JSON_SAMPLE: &str = include_str!("samples/policy.json");
/// Every key of a client's document, in TOML and in JSON.
pub const CLIENT: [&str; 2] =
    [include_str!("samples/client.toml"), include_str!("samples/client.json")];
/// Every key of a server's document, in TOML and in JSON.
pub const SERVER: [&str; 2] =
    [include_str!("samples/server.toml"), include_str!("samples/server.json")];
