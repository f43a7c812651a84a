//! What holds for any bytes that are offered as a document.

use retune::config::{Checked, Error, Registry, check};
use retune::{Policy, ServerPolicy};

/// Panics unless `bytes` are either rejected in one clean line, with a place that exists, or
/// accepted in a way that does not depend on the side, a byte-order mark or a cut.
pub fn check_document(bytes: &[u8]) {
    let registry = crate::registry();
    let on_a_server = check::<ServerPolicy>(&registry, bytes);
    match check::<Policy>(&registry, bytes) {
        Ok(checked) => {
            match on_a_server {
                Ok(same) => assert_eq!(same.to_string(), checked.to_string()),
                Err(error) => assert!(error.to_string().contains("never retries"), "{error}"),
            }
            check_accepted(&registry, bytes, &checked);
        }
        Err(error) => {
            assert!(on_a_server.is_err());
            check_rejected(bytes, &error);
        }
    }
}

fn check_accepted(registry: &Registry, bytes: &[u8], checked: &Checked<Policy>) {
    let chain = &checked.policy.interceptors;
    if let Ok(text) = str::from_utf8(bytes) {
        let marked = format!("\u{feff}{}\r\n", text.trim_start_matches('\u{feff}'));
        assert_eq!(check::<Policy>(registry, marked).unwrap().to_string(), checked.to_string());
    }
    for cut in (0..bytes.len()).step_by(bytes.len() / 16 + 1) {
        if let Ok(part) = check::<Policy>(registry, &bytes[..cut]) {
            assert!(part.policy.interceptors.names().eq(chain.names()), "cut at {cut}");
        }
    }
    if !chain.names().any(|name| name == "tenant") {
        assert!(check::<Policy>(&registry.clone().require(["tenant"]), bytes).is_err());
    }
}

fn check_rejected(bytes: &[u8], error: &Error) {
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    assert!(!message.ends_with(" panicked"), "{message}");
    if let Error::Invalid { place, .. } = error
        && let Some((line, column)) = place.position
    {
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count() + 1;
        assert!(
            (1..=lines).contains(&line) && (1..=bytes.len() + 1).contains(&column),
            "{message}"
        );
    }
}
