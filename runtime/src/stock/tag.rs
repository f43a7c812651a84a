//! Metadata for every request.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use tonic::Status;
use tonic::metadata::AsciiMetadataValue;

use super::key::{CustomKey, Key};
use crate::error::Error;
use crate::interceptor::{Call, StartInterceptor};

/// Sets fixed metadata on each request, and can give each an ID. On a server, inner interceptors
/// and the handler see the result.
///
/// The settings in a document are `metadata`, a table of names and values, and `request_id`, a
/// name. It needs at least one of them.
///
/// ```
/// let tag = retune::stock::Tag::new().set("x-region", "eu-west")?.request_id("x-request-id")?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Settings")]
pub struct Tag(Settings);

#[derive(Clone, Debug, Default, Deserialize)]
struct Settings {
    #[serde(default)]
    metadata: HashMap<CustomKey, Text>,
    request_id: Option<CustomKey>,
}

impl Tag {
    /// A tag that sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `name` to `value`, in place of any value that the request has.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, Error> {
        self.0.metadata.insert(Key::new(name)?.try_into()?, value.to_owned().try_into()?);
        Ok(self)
    }

    /// Sets `name` to 32 random hexadecimal digits, unless the request has it. All attempts of a
    /// call share the ID. It can be guessed, so it is for correlation only.
    pub fn request_id(mut self, name: &str) -> Result<Self, Error> {
        self.0.request_id = Some(Key::new(name)?.try_into()?);
        Ok(self)
    }
}

impl TryFrom<Settings> for Tag {
    type Error = &'static str;

    /// Refuses a tag that sets nothing, since its settings were most likely lost from the document.
    fn try_from(settings: Settings) -> Result<Self, Self::Error> {
        if settings.metadata.is_empty() && settings.request_id.is_none() {
            return Err("a tag needs `metadata` or `request_id`");
        }
        Ok(Self(settings))
    }
}

impl StartInterceptor for Tag {
    fn on_start(&self, call: &mut Call) -> Result<(), Status> {
        let metadata = call.metadata_mut();
        for (CustomKey(key), Text(value)) in &self.0.metadata {
            metadata.insert(key, value.clone());
        }
        if let Some(CustomKey(key)) = &self.0.request_id
            && !metadata.contains_key(key)
            && let Ok(id) = format!("{:032x}", fastrand::u128(..)).parse()
        {
            metadata.insert(key, id);
        }
        Ok(())
    }

    fn label(&self) -> &str {
        "tag"
    }
}

/// A value that may be a credential, so neither `Debug` nor an error shows it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Text(AsciiMetadataValue);

impl TryFrom<String> for Text {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let is_valid = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
        text.parse().ok().filter(|_| is_valid).map(Self).ok_or_else(|| Error::Invalid {
            field: "value",
            allowed: "printable ASCII with no space at either end".to_owned(),
            found: "not".to_owned(),
        })
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
