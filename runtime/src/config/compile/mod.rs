//! From a document to a validated policy.

mod parts;
mod retry;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use self::parts::Instances;
pub use self::parts::{Part, Parts};
use self::retry::CustomInstance;
use super::document::{Document, Fault, Node, Value};
use super::{Error, Registry};
use crate::policy::sealed::Side;
use crate::{Chain, Policy, Retry};

/// The top level. `version` and `retry` are decoded on their own.
#[derive(Deserialize)]
struct Outline {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    interceptors: Vec<String>,
    settings: Option<BTreeMap<String, IgnoredAny>>,
    #[serde(rename = "retry")]
    _retry: Option<IgnoredAny>,
    timeout: Option<Duration>,
}

/// A document's policy, and the instances that the next document may keep.
#[derive(Default)]
pub(super) struct Compiled {
    pub(super) policy: Policy,
    names: Vec<String>,
    instances: Instances,
    custom_retry: Option<CustomInstance>,
}

impl Compiled {
    /// Runs the application's factories, so it may block.
    pub(super) fn new(
        document: &Document,
        registry: &Registry,
        side: Side,
        previous: &Self,
    ) -> Result<Self, Error> {
        let compiled = Self::from_tree(&document.root, registry, side, previous)
            .map_err(|fault| document.explain(&fault))?;
        compiled.policy.validate().map_err(|refusal| explain_refusal(document, refusal))?;
        Ok(compiled)
    }

    fn from_tree(
        root: &Node,
        registry: &Registry,
        side: Side,
        previous: &Self,
    ) -> Result<Self, Fault> {
        check_preamble(root)?;
        let outline: Outline = root.decode()?;
        let (list, settings) = (root.child("interceptors"), root.child("settings"));
        check_list(&outline.interceptors, list, registry)?;
        // Settings may wait for their interceptor to be listed, but a fault in them shows now.
        for name in outline.settings.iter().flat_map(BTreeMap::keys) {
            let settings = settings.child(name);
            (registry.find_interceptor(name).and_then(|factory| (factory.check)(settings)))
                .map_err(|fault| fault.or_at(settings.offset))?;
        }

        let (retry, custom_retry) = match (root.get("retry"), side) {
            (None, _) => (Retry::Disabled, None),
            (Some(table), Side::Client) => {
                retry::compile(table, registry, previous.custom_retry.as_ref())?
            }
            (Some(table), Side::Server) => {
                return Err(table.fault("a server never retries; `retry` is for clients only"));
            }
        };

        let mut parts = Parts::new(registry, settings, &previous.instances);
        let mut interceptors = Chain::new();
        for (name, item) in outline.interceptors.iter().zip(list.items()) {
            let instance = parts.instance(name).map_err(|fault| fault.or_at(item.offset))?;
            interceptors.append(&instance.chain);
        }
        Ok(Self {
            policy: Policy { interceptors, retry, timeout: outline.timeout, ..Policy::default() },
            names: outline.interceptors,
            instances: parts.into_instances(),
            custom_retry,
        })
    }
}

/// The faults that deserve more than "unknown key" or "missing key". The version comes first,
/// since another version may have other keys.
fn check_preamble(root: &Node) -> Result<(), Fault> {
    if !matches!(&root.value, Value::Table(entries) if !entries.is_empty()) {
        return Err(root.fault("it is empty; the least is `version = 1` and `interceptors = []`"));
    }
    match root.get("version") {
        Some(Node { value: Value::Integer(1), .. }) => {}
        Some(other) => return Err(other.fault("the only version is 1, without quotes")),
        None => return Err(root.fault("`version = 1` is missing from the top level")),
    }
    if root.get("interceptors").is_none() && root.child("retry").get("interceptors").is_some() {
        let key = root.child("retry").child("interceptors");
        return Err(key.fault("`interceptors` is a top-level key, so it goes above any `[table]`"));
    }
    let declaration = [root, root.child("retry")]
        .into_iter()
        .find_map(|table| table.get("idempotent").or(table.get("methods")));
    if let Some(key) = declaration {
        return Err(
            key.fault("no document can declare methods idempotent; `Methods` does, in code")
        );
    }
    Ok(())
}

fn check_list(names: &[String], list: &Node, registry: &Registry) -> Result<(), Fault> {
    for (index, (name, item)) in names.iter().zip(list.items()).enumerate() {
        registry.find_interceptor(name).map_err(|fault| fault.or_at(item.offset))?;
        if names[..index].contains(name) {
            return Err(item.fault(format_args!("`{name}` is listed twice")));
        }
    }
    match registry.required.iter().flatten().find(|name| !names.contains(name)) {
        Some(name) => Err(list.fault(format_args!("`{name}` is required by the application"))),
        None => Ok(()),
    }
}

/// Finds the key behind the runtime's refusal of a policy.
pub(super) fn explain_refusal(document: &Document, refusal: crate::Error) -> Error {
    let (root, retry) = (&document.root, document.root.child("retry"));
    let key = match refusal {
        crate::Error::Stopped => return Error::Stopped,
        crate::Error::Invalid { field, .. } => {
            [root, retry, retry.child("throttle")].into_iter().find_map(|table| table.get(field))
        }
        _ => None,
    };
    document.explain(&key.unwrap_or(retry).fault(refusal))
}

/// The policy with the settings of all that it uses, one item to a line.
impl Display for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "interceptors: {:?}", self.names)?;
        for (name, instance) in &self.instances {
            writeln!(f, "settings.{name}: {}", instance.settings)?;
        }
        match (&self.policy.retry, &self.custom_retry) {
            (Retry::BuiltIn(options), _) => writeln!(
                f,
                "retry: built-in, {} attempts, backoff from {:?} to {:?}, jitter ratio {}",
                options.max_attempts,
                options.initial_backoff,
                options.max_backoff,
                options.jitter_ratio
            )?,
            (Retry::Custom(custom), Some(CustomInstance { name, settings, .. })) => {
                writeln!(f, "retry: custom {name:?}, {} attempts", custom.max_attempts)?;
                writeln!(f, "retry.settings: {settings}")?;
            }
            _ => writeln!(f, "retry: disabled")?,
        }
        if let Some(throttle) = self.policy.retry.bounds().throttle {
            let (tokens, ratio) = (throttle.max_tokens, throttle.token_ratio);
            writeln!(f, "retry.throttle: {tokens} tokens, {ratio} back per success")?;
        }
        match self.policy.timeout {
            Some(timeout) => write!(f, "timeout: {timeout:?}"),
            None => f.write_str("timeout: none"),
        }
    }
}
