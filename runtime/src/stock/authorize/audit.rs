//! A policy's `audit_logging_options`, which gRFC A59 adds and grpc-go reads.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, require};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditOptions {
    audit_condition: Option<Condition>,
    audit_loggers: Option<Vec<Logger>>,
}

impl AuditOptions {
    /// Whether a decision of this kind is to be logged.
    pub(super) fn covers(&self, is_allowed: bool) -> bool {
        let is_wanted = match self.audit_condition {
            None | Some(Condition::None) => false,
            Some(Condition::OnDeny) => !is_allowed,
            Some(Condition::OnAllow) => is_allowed,
            Some(Condition::OnDenyAndAllow) => true,
        };
        is_wanted && self.audit_loggers.iter().flatten().any(|logger| logger.is_known)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Condition {
    #[serde(alias = "")]
    None,
    OnDeny,
    OnAllow,
    OnDenyAndAllow,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "LoggerSettings")]
struct Logger {
    is_known: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoggerSettings {
    name: String,
    #[serde(default, rename = "config")]
    _config: IgnoredAny,
    #[serde(default)]
    is_optional: bool,
}

impl TryFrom<LoggerSettings> for Logger {
    type Error = Error;

    fn try_from(LoggerSettings { name, is_optional, .. }: LoggerSettings) -> Result<Self, Error> {
        let is_known = name == "stdout_logger";
        require(is_known || is_optional, "name", "\"stdout_logger\" unless `is_optional`", name)?;
        Ok(Self { is_known })
    }
}
