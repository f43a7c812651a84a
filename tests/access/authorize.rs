//! What `authorize` logs and tells, and the policies that it rejects.

use retune::Chain;
use retune::config::Error;
use retune::stock::{AccessRule, Authorize};
use retune_tests::network::Network;
use retune_tests::node::{assert_invalid, failures_in, put};
use retune_tests::{EchoClient, Logs, note, secs};
use tonic::Code;

use crate::authorizing;

#[tokio::test(start_paused = true)]
async fn a_denial_is_logged_with_its_rule_once_a_second_and_tells_the_caller_nothing() {
    let (logs, network) = (Logs::capture(), Network::default());
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let chats = AccessRule::new("only-chats").unwrap().paths(["*/Chat"]);
    let puts = AccessRule::new("no-puts").unwrap().paths(["*/Put"]);
    let authorize = Authorize::new("shop", [chats]).unwrap().deny(puts);
    node.server.control().set_interceptors(Chain::new().with(authorize)).unwrap();

    let by_rule = put(&channel).await.unwrap_err();
    assert_eq!(failures_in(99, &channel).await, 99);
    let by_default = EchoClient::new(channel.clone()).get(note("a")).await.unwrap_err();
    for status in [by_rule, by_default] {
        let expected = (Code::PermissionDenied, "the caller may not make this call");
        assert_eq!((status.code(), status.message()), expected);
    }
    tokio::time::sleep(secs(1)).await;
    put(&channel).await.unwrap_err();

    let lines = logs.lines_with("denied a call");
    let expected = [
        r#"policy="shop" rule="no-puts" method="/echo.Echo/Put" times=1"#,
        r#"policy="shop" method="/echo.Echo/Get" times=1"#,
        r#"policy="shop" rule="no-puts" method="/echo.Echo/Put" times=100"#,
    ];
    assert_eq!(lines.len(), 3, "{lines:#?}");
    assert!(lines.iter().zip(expected).all(|(line, end)| line.ends_with(end)), "{lines:#?}");
    assert_eq!(node.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn audit_logging_options_log_each_decision_of_their_kind() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let known = r#"{ "name": "stdout_logger", "config": {} }"#;
    let optional = r#"{ "name": "ledger", "config": { "to": 1 }, "is_optional": true }"#;
    for (condition, logger, expected) in [
        ("NONE", known, (0, 0)),
        ("ON_ALLOW", known, (1, 0)),
        ("ON_DENY", known, (0, 1)),
        ("ON_DENY_AND_ALLOW", known, (1, 1)),
        ("ON_DENY_AND_ALLOW", optional, (0, 0)),
    ] {
        let chain = authorizing(&format!(
            r#"{{ "name": "p", "deny_rules": null,
                "allow_rules": [{{ "name": "puts", "request": {{ "paths": ["*/Put"] }} }}],
                "audit_logging_options":
                    {{ "audit_condition": "{condition}", "audit_loggers": [{logger}] }} }}"#
        ));
        node.server.control().set_interceptors(chain.unwrap()).unwrap();
        let logs = Logs::capture();
        put(&channel).await.unwrap();
        EchoClient::new(channel.clone()).get(note("a")).await.unwrap_err();
        let count = |text| logs.lines_with(text).len();
        assert_eq!((count("authorized=true"), count("authorized=false")), expected, "{condition}");
    }
}

#[test]
fn a_bad_policy_is_rejected_with_its_place() {
    let rule = |fields: &str| format!(r#"{{ "name": "p", "allow_rules": [{{ {fields} }}] }}"#);
    let request = |fields: &str| rule(&format!(r#""name": "r", "request": {{ {fields} }}"#));
    let header = |fields: &str| request(&format!(r#""headers": [{{ {fields} }}]"#));
    let top = |fields: &str| format!(r#"{{ "allow_rules": [{{ "name": "r" }}], {fields} }}"#);
    let mut cases = vec![
        (r#"{ "name": "p" }"#.to_owned(), "", "`allow_rules`"),
        (r#"{ "name": "p", "allow_rules": [] }"#.to_owned(), ".allow_rules", "one rule or more"),
        (top(r#""deny_rules": []"#), "", "`name`"),
        (top(r#""name": """#), ".name", "empty"),
        (top(r#""name": "p", "deny_rule": []"#), ".deny_rule", "`deny_rules`"),
        (
            top(r#""name": "p", "audit_logging_options": { "audit_loggers": [{ "name": "x" }] }"#),
            ".audit_logging_options.audit_loggers[0]",
            "stdout_logger",
        ),
        (rule(""), ".allow_rules[0]", "`name`"),
        (rule(r#""name": "r", "paths": []"#), ".allow_rules[0].paths", "`request`"),
        (
            rule(r#""name": "r", "source": { "principal": [] }"#),
            ".allow_rules[0].source.principal",
            "`principals`",
        ),
        (request(r#""paths": "/a""#), ".allow_rules[0].request.paths", "expected"),
        (header(r#""key": "a""#), ".allow_rules[0].request.headers[0]", "`values`"),
        (
            header(r#""key": "a", "values": []"#),
            ".allow_rules[0].request.headers[0].values",
            "one pattern or more",
        ),
    ];
    for key in ["Host", ":path", "grpc-timeout", "GRPC-x", "te", "connection", "trailer", ""] {
        let policy = header(&format!(r#""key": "{key}", "values": ["*"]"#));
        cases.push((policy, ".allow_rules[0].request.headers[0].key", "hop-by-hop"));
    }
    for (policy, key, saying) in cases {
        let Err(Error::Invalid { place, reason }) = authorizing(&policy) else {
            panic!("{policy} was not rejected as invalid");
        };
        assert_eq!(place.key, format!("settings.authorize{key}"), "{policy}");
        assert_eq!(place.position.unwrap().0, 2, "{policy}");
        assert!(reason.contains(saying), "{policy}: {reason}");
    }
    assert_invalid(Authorize::new("p", []), "one rule or more");
    assert_invalid(AccessRule::new("r").unwrap().header("host", ["a"]), "hop-by-hop");
    let through_serde = serde_json::from_str::<Authorize>(&top(r#""name": "p", "deny": []"#));
    assert!(through_serde.unwrap_err().to_string().contains("unknown field"));
}
