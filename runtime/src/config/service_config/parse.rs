//! From JSON to a [`ServiceConfig`], by gRFC A6 and `service_config.proto`.

use std::collections::BTreeMap;
use std::time::Duration;

use tonic::Code;

use super::fields::{Fields, number};
use super::{Entry, NotApplied, ServiceConfig, TOP};
use crate::config::document::{Fault, Node};
use crate::policy::{ByMetadata, Pattern, check_timeout, service_pattern};
use crate::wire::spelling::is_spelt;
use crate::{Balancer, Codes, HedgeOptions, Retry, RetryOptions, Throttle};

/// gRPC's clients lower a larger `maxAttempts` to this.
const MAX_ATTEMPTS: u32 = 5;

const BALANCERS: &[(&str, Balancer)] = &[
    ("round_robin", Balancer::RoundRobin),
    ("pick_first", Balancer::PickFirst),
    ("least_request", Balancer::LeastLoaded),
    ("least_request_experimental", Balancer::LeastLoaded),
];

pub(super) fn service_config(root: &Node) -> Result<ServiceConfig, Fault> {
    if root.entries().is_err() {
        return Err(root.fault("a service config is a JSON object; the least is `{}`"));
    }
    let (root, mut unsupported) = (Fields(root), Vec::new());
    let throttle = root.message("retryThrottling")?.map(throttle).transpose()?;
    let mut entries = BTreeMap::new();
    for method_config in root.repeated("methodConfig")? {
        let mut names = method_config.repeated("name")?.peekable();
        // gRPC skips an entry that has no names.
        if names.peek().is_none() {
            continue;
        }
        let entry = entry(method_config, throttle)?;
        for name in names {
            let Some(scope) = scope(name, &mut unsupported)? else { continue };
            if entries.insert(scope.clone(), entry.clone()).is_some() {
                let what = if scope == TOP { "the default" } else { &scope };
                return Err(name.0.fault(format_args!("{what} is named twice")));
            }
        }
    }
    if root.get("connectionScaling")?.is_some() {
        unsupported.push(NotApplied::new(TOP, "connectionScaling", "the builder sets connections"));
    }
    let (balancer, hash) = balancer(root, &mut unsupported)?;
    let mut health_check: Option<String> = match root.message("healthCheckConfig")? {
        Some(health) => health.value("serviceName")?,
        None => None,
    };
    if health_check.take_if(|_| balancer == Some(Balancer::PickFirst)).is_some() {
        let reason = "`pick_first` does not check health, by gRFC A17";
        unsupported.push(NotApplied::new(TOP, "healthCheckConfig", reason));
    }
    Ok(ServiceConfig { entries, balancer, hash, health_check, unsupported })
}

/// A name as a rule's pattern, or [`TOP`]. A name that no method can have goes in `unsupported`,
/// since gRPC's clients accept such a name and never match it.
fn scope(name: Fields<'_>, unsupported: &mut Vec<NotApplied>) -> Result<Option<String>, Fault> {
    let service: &str = name.value("service")?.unwrap_or_default();
    let method: &str = name.value("method")?.unwrap_or_default();
    let malformed = || {
        format!(
            "malformed name, with service {service:?} and method {method:?}; \
             write \"package.Service\", and \"Method\" or no method"
        )
    };
    let pattern = match (service, method) {
        ("", "") => return Ok(Some(TOP.to_owned())),
        ("", _) => return Err(name.0.fault(malformed())),
        (_, "") => service_pattern(service),
        _ => format!("/{service}/{method}"),
    };
    if Pattern::parse(&pattern).is_some() && method != "*" {
        return Ok(Some(pattern));
    }
    unsupported.push(NotApplied::new(&pattern, "name", &malformed()));
    Ok(None)
}

fn entry(config: Fields<'_>, throttle: Option<Throttle>) -> Result<Entry, Fault> {
    let retry = match (config.message("retryPolicy")?, config.message("hedgingPolicy")?) {
        (None, None) => Retry::Disabled,
        (Some(policy), None) => retry(policy)?,
        (None, Some(policy)) => hedging(policy)?,
        (Some(_), Some(second)) => {
            return Err(second.0.fault("give `retryPolicy` or `hedgingPolicy`, not both"));
        }
    };
    let mut size_limits = Vec::new();
    for field in ["maxRequestMessageBytes", "maxResponseMessageBytes"] {
        size_limits.extend(config.get(field)?.map(|_| field));
    }
    Ok(Entry {
        timeout: config.get("timeout")?.map(timeout).transpose()?.flatten(),
        wait_for_ready: config.value("waitForReady")?,
        retry: throttle.into_iter().fold(retry, Retry::throttled),
        size_limits,
    })
}

fn timeout(node: &Node) -> Result<Option<Duration>, Fault> {
    let timeout = Some(node.decode::<Duration>()?).filter(|length| !length.is_zero());
    check_timeout("timeout", timeout).map_err(|refusal| node.fault(refusal))?;
    Ok(timeout)
}

fn retry(policy: Fields<'_>) -> Result<Retry, Fault> {
    let (max_attempts, codes) = (max_attempts(policy)?, codes(policy, "retryableStatusCodes")?);
    if max_attempts == 1 || codes.iter().next().is_none() {
        return Ok(Retry::Disabled);
    }
    let backoff = |name| {
        let node = policy.required(name)?;
        let length = Some(node.decode::<Duration>()?).filter(|length| !length.is_zero());
        length.ok_or_else(|| node.fault("it must be above zero"))
    };
    let (initial_backoff, max_backoff) = (backoff("initialBackoff")?, backoff("maxBackoff")?);
    let is_positive = |it: f64| it > 0.0 && it.is_finite();
    Ok(Retry::BuiltIn(RetryOptions {
        max_attempts,
        codes,
        initial_backoff: initial_backoff.min(max_backoff),
        max_backoff,
        multiplier: number(policy.required("backoffMultiplier")?, "above zero", is_positive)?,
        ..RetryOptions::default()
    }))
}

fn hedging(policy: Fields<'_>) -> Result<Retry, Fault> {
    let options = HedgeOptions {
        max_attempts: max_attempts(policy)?,
        delay: policy.value("hedgingDelay")?.unwrap_or_default(),
        codes: codes(policy, "nonFatalStatusCodes")?,
        ..HedgeOptions::default()
    };
    Ok(if options.max_attempts == 1 { Retry::Disabled } else { Retry::Hedged(options) })
}

fn max_attempts(policy: Fields<'_>) -> Result<u32, Fault> {
    let Some(node) = policy.get("maxAttempts")? else { return Ok(MAX_ATTEMPTS) };
    let attempts = number(node, "above zero", |attempts: u64| attempts > 0)?;
    Ok(attempts.min(MAX_ATTEMPTS.into()) as u32)
}

/// OK ends a call whether it is listed or not.
fn codes(policy: Fields<'_>, name: &str) -> Result<Codes, Fault> {
    let listed = policy.get(name)?.map(Node::codes).transpose()?;
    Ok(listed.into_iter().flat_map(Codes::iter).filter(|code| *code != Code::Ok).collect())
}

fn throttle(policy: Fields<'_>) -> Result<Throttle, Fault> {
    let (tokens, ratio) = (policy.required("maxTokens")?, policy.required("tokenRatio")?);
    Ok(Throttle {
        max_tokens: number(tokens, "from 1 to 1000", |it: u32| (1..=1000).contains(&it))?,
        // A ratio of 1000 fills the largest bucket at once, so a larger ratio means the same.
        token_ratio: number(ratio, "at least 0.001", |it: f64| it >= 0.001)?.min(1000.0),
    })
}

/// The first listed balancer that Retune has, or else the one in the older `loadBalancingPolicy`.
/// For `ring_hash_experimental` it is the name to hash.
fn balancer(
    root: Fields<'_>,
    passed: &mut Vec<NotApplied>,
) -> Result<(Option<Balancer>, Option<String>), Fault> {
    let find = |field, name: &str, passed: &mut Vec<NotApplied>| {
        let found = BALANCERS.iter().find(|(known, _)| is_spelt(name, known));
        if found.is_none() {
            passed.push(NotApplied::new(TOP, field, &format!("there is no balancer `{name}`")));
        }
        found.map(|(_, balancer)| *balancer)
    };
    for choice in root.repeated("loadBalancingConfig")? {
        let mut policies = choice.0.entries()?.iter();
        let (Some((name, options)), None) = (policies.next(), policies.next()) else {
            return Err(choice.0.fault("expected one policy, as in {\"round_robin\": {}}"));
        };
        if is_spelt(name, "ring_hash_experimental") {
            if let Some(header) = ring_hash(Fields(options), passed)? {
                return Ok((None, Some(header)));
            }
        } else if let Some(balancer) = find("loadBalancingConfig", name, passed) {
            if options.entries().is_ok_and(|options| !options.is_empty()) {
                let reason = format!("`{name}` is used without its options");
                passed.push(NotApplied::new(TOP, "loadBalancingConfig", &reason));
            }
            return Ok((Some(balancer), None));
        }
    }
    let name = root.value::<&str>("loadBalancingPolicy")?;
    let name = name.filter(|name| !name.is_empty() && !is_spelt(name, "unspecified"));
    Ok((name.and_then(|name| find("loadBalancingPolicy", name, passed)), None))
}

/// The header to hash, by gRFC A76. With none the hash would come from xDS, which Retune lacks.
fn ring_hash(options: Fields<'_>, passed: &mut Vec<NotApplied>) -> Result<Option<String>, Fault> {
    let mut pass = |reason| passed.push(NotApplied::new(TOP, "loadBalancingConfig", reason));
    let Some(node) = options.get("requestHashHeader")?.filter(|it| !it.is_word("")) else {
        pass("`ring_hash_experimental` needs a `requestHashHeader`");
        return Ok(None);
    };
    let header = node.decode()?;
    ByMetadata::new(header).map_err(|refusal| node.fault(refusal))?;
    if options.get("minRingSize")?.or(options.get("maxRingSize")?).is_some() {
        pass("`ring_hash_experimental` is used without its ring sizes");
    }
    Ok(Some(header.to_owned()))
}
