//! Who may call what, by gRFC A43's policy.

mod audit;
mod denials;
mod header;
mod pattern;
mod peer;
mod rule;

use serde::Deserialize;
use tonic::Status;

use self::audit::AuditOptions;
use self::denials::Denials;
use self::peer::Peer;
pub use self::rule::AccessRule;
use self::rule::Name;
use crate::error::{Error, require};
use crate::interceptor::{Call, StartInterceptor};

/// Admits a call that matches no deny rule and some allow rule, and fails any other with
/// PERMISSION_DENIED. Its settings, in a document or through serde, are the policy of gRFC A43.
///
/// A denial is logged at WARN with the target `retune::authorize`, at most once a second for each
/// rule. The caller learns nothing of the policy.
///
/// ```
/// use retune::stock::{AccessRule, Authorize};
///
/// let staff = AccessRule::new("staff")?.paths(["/shop.Orders/*"]).header("x-role", ["staff"])?;
/// let refunds = AccessRule::new("no refunds")?.paths(["*/Refund"]);
/// let chain = retune::Chain::new().with(Authorize::new("shop", [staff])?.deny(refunds));
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authorize {
    name: Name,
    #[serde(default, deserialize_with = "rule::null_as_default")]
    deny_rules: Vec<AccessRule>,
    allow_rules: AllowRules,
    #[serde(default, deserialize_with = "rule::null_as_default")]
    audit_logging_options: AuditOptions,
    /// The denials that no rule is behind.
    #[serde(skip)]
    unmatched: Denials,
}

/// What the policy says of one call.
struct Decision<'a> {
    is_allowed: bool,
    rule: Option<&'a AccessRule>,
}

impl Authorize {
    /// A policy with at least one allow rule. Its name is for the log.
    pub fn new(name: &str, allow: impl IntoIterator<Item = AccessRule>) -> Result<Self, Error> {
        Ok(Self {
            name: name.to_owned().try_into()?,
            deny_rules: Vec::new(),
            allow_rules: Vec::from_iter(allow).try_into()?,
            audit_logging_options: AuditOptions::default(),
            unmatched: Denials::default(),
        })
    }

    /// Adds a deny rule, which wins over every allow rule.
    #[must_use]
    pub fn deny(mut self, rule: AccessRule) -> Self {
        self.deny_rules.push(rule);
        self
    }

    fn decide(&self, call: &Call, peer: &Peer) -> Decision<'_> {
        let (path, headers) = (call.method().path(), call.metadata());
        // A certificate that cannot be read might have any name, so the doubt goes against it.
        let denies = |rule: &&AccessRule| rule.matches(path, headers, peer).unwrap_or(true);
        let allows = |rule: &&AccessRule| rule.matches(path, headers, peer).unwrap_or(false);
        if let Some(rule) = self.deny_rules.iter().find(denies) {
            return Decision { is_allowed: false, rule: Some(rule) };
        }
        let rule = self.allow_rules.0.iter().find(allows);
        Decision { is_allowed: rule.is_some(), rule }
    }
}

impl StartInterceptor for Authorize {
    fn on_start(&self, call: &mut Call) -> Result<(), Status> {
        let peer = Peer::of(call.extensions());
        let Decision { is_allowed, rule } = self.decide(call, &peer);
        let (policy, method) = (self.name.as_str(), call.method().path());
        let rule_name = rule.map(AccessRule::name);
        // These fields are recorded quoted and escaped, so a peer's text cannot pass for another.
        if self.audit_logging_options.covers(is_allowed) {
            tracing::info!(
                target: "retune::audit",
                policy,
                rule = rule_name,
                method,
                principal = peer.name(),
                authorized = is_allowed,
                "authorization",
            );
        }
        if is_allowed {
            return Ok(());
        }
        if let Some(times) = rule.map_or(&self.unmatched, |rule| &rule.denials).count() {
            tracing::warn!(
                target: "retune::authorize",
                policy,
                rule = rule_name,
                method,
                principal = peer.name(),
                peer = call.peer().map(tracing::field::display),
                times,
                "denied a call",
            );
        }
        Err(Status::permission_denied("the caller may not make this call"))
    }

    fn label(&self) -> &str {
        "authorize"
    }
}

/// At least one rule, as grpc-go requires. An empty list is more often a slip than a lock-out.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<AccessRule>")]
struct AllowRules(Vec<AccessRule>);

impl TryFrom<Vec<AccessRule>> for AllowRules {
    type Error = Error;

    fn try_from(rules: Vec<AccessRule>) -> Result<Self, Error> {
        require(!rules.is_empty(), "allow_rules", "one rule or more", format_args!("empty"))?;
        Ok(Self(rules))
    }
}
