//! Who may call, and how trust is rotated.

mod authorize;
mod files;
mod identity;
mod matching;
mod mount;
mod revocation;
mod rotation;
mod trust;

use retune::config::{self, Registry};
use retune::{Chain, ServerPolicy};

/// The chain of a document whose `authorize` has this policy, in JSON.
fn authorizing(policy: &str) -> Result<Chain, config::Error> {
    let document = format!(
        r#"{{ "version": 1, "interceptors": ["authorize"], "settings": {{
"authorize": {policy} }} }}"#
    );
    let checked = config::check::<ServerPolicy>(&Registry::with_stock(), document)?;
    Ok(checked.policy.interceptors)
}
