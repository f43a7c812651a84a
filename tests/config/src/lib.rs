//! The `live-config` example's registry, and the properties of documents that proptest and `fuzz/`
//! both run.

#[path = "../../../examples/live-config/canary.rs"]
mod canary;
mod property;
#[path = "../../../examples/live-config/registry.rs"]
mod registry;
#[path = "../../../examples/live-config/tenant.rs"]
mod tenant;

pub use self::property::{check_document, check_service_config};
pub use self::registry::registry;

/// The commented sample.
pub const SAMPLE: &str = include_str!("../../../examples/policy.toml");
/// The same policy in JSON.
pub const JSON_SAMPLE: &str = include_str!("../policy.json");
/// Every key of a client's document, in TOML and in JSON.
pub const CLIENT: [&str; 2] = [include_str!("../client.toml"), include_str!("../client.json")];
/// Every key of a server's document, in TOML and in JSON.
pub const SERVER: [&str; 2] = [include_str!("../server.toml"), include_str!("../server.json")];
/// The sample service config.
pub const SERVICE_CONFIG: &str = include_str!("../../../examples/live-config/service-config.json");
