//! What holds for any bytes that are offered as a document.

use prost::Message;
use prost_types::{
    FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto, ServiceDescriptorProto,
};
use retune::config::{Error, Registry, check};
use retune::{AnyPolicy, Chain, ClientLayer, Methods, Policy, ServerPolicy};

/// The sample service config.
pub const SERVICE_CONFIG: &str = include_str!("../../../examples/live-config/service-config.json");

/// Panics unless `bytes` are either rejected in one clean line, with a place that exists, or
/// accepted in a way that does not depend on a byte-order mark or a cut, nor on the side unless a
/// key is for one side only.
pub fn check_document(bytes: &[u8]) {
    let registry = crate::registry();
    let client = check_side::<Policy>(&registry, bytes, |policy| &policy.interceptors);
    let server = check_side::<ServerPolicy>(&registry, bytes, |policy| &policy.interceptors);
    match (client, server) {
        (Ok(client), Ok(server)) => assert_eq!(client, server),
        (Ok(_), Err(error)) => assert!(error.to_string().contains("for clients only"), "{error}"),
        (Err(error), Ok(_)) => {
            let reasons = ["for servers only", "from metadata on a client"];
            assert!(reasons.iter().any(|reason| error.to_string().contains(reason)), "{error}");
        }
        (Err(_), Err(_)) => {}
    }
}

/// Returns the summary.
fn check_side<P: AnyPolicy>(
    registry: &Registry,
    bytes: &[u8],
    chain: fn(&P) -> &Chain,
) -> Result<String, Error> {
    let checked = check::<P>(registry, bytes).inspect_err(|error| check_rejected(bytes, error))?;
    let (summary, names) = (checked.to_string(), || chain(&checked.policy).names());
    if let Ok(text) = str::from_utf8(bytes) {
        let marked = format!("\u{feff}{}\r\n", text.trim_start_matches('\u{feff}'));
        assert_eq!(check::<P>(registry, marked).unwrap().to_string(), summary);
    }
    for cut in (0..bytes.len()).step_by(bytes.len() / 16 + 1) {
        if let Ok(part) = check::<P>(registry, &bytes[..cut]) {
            assert!(chain(&part.policy).names().eq(names()), "cut at {cut}");
        }
    }
    if !names().any(|name| name == "tenant") {
        assert!(check::<P>(&registry.clone().require(["tenant"]), bytes).is_err());
    }
    Ok(summary)
}

/// Panics unless `bytes` are either rejected cleanly and change nothing, or import into a policy
/// that can be published, whatever methods are declared and whatever was imported before.
pub fn check_service_config(bytes: &[u8]) {
    let described = described();
    let (declared, trusting) =
        (Methods::new().idempotent_in(bytes), described.clone().idempotent_in(bytes));
    let is_valid = declared.is_ok();
    for methods in [Methods::new(), described].into_iter().chain(declared).chain(trusting) {
        let control = ClientLayer::builder().methods(methods).build().unwrap().control();
        let (mut fresh, mut used) = (control.current().policy, control.current().policy);
        used.import_service_config(SERVICE_CONFIG).unwrap();
        let before = format!("{used:?}");
        match used.import_service_config(bytes) {
            Ok(imported) => {
                assert!(is_valid);
                let from_nothing = fresh.import_service_config(bytes).unwrap();
                assert_eq!(imported.not_applied, from_nothing.not_applied);
                assert_eq!(format!("{used:?}"), format!("{fresh:?}"));
                assert!(!imported.to_string().contains(|it: char| it.is_control() && it != '\n'));
                control.publish_if(1, used).unwrap();
            }
            Err(error) => {
                assert!(!is_valid);
                assert_eq!(format!("{used:?}"), before);
                check_rejected(bytes, &error);
            }
        }
    }
}

/// The sample's service, with a method that may be retried, one that may not, and a stream.
fn described() -> Methods {
    let method = ["Get", "Put", "Watch"].map(|name| MethodDescriptorProto {
        name: Some(name.into()),
        server_streaming: Some(name == "Watch"),
        ..Default::default()
    });
    let (name, method) = (Some("Orders".into()), method.into());
    let (package, service) =
        (Some("shop".into()), vec![ServiceDescriptorProto { name, method, options: None }]);
    let set = FileDescriptorSet {
        file: vec![FileDescriptorProto { package, service, ..Default::default() }],
    };
    Methods::from_descriptors(&set.encode_to_vec()).unwrap().idempotent("/shop.Orders/Get").unwrap()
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
