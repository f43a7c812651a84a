//! Each kind of match in gRFC A43, through real handshakes.

use retune::tls::{ClientTls, ServerTls};
use retune::{Channel, Shape};
use retune_tests::network::Network;
use retune_tests::node::{Node, put_request};
use retune_tests::pki::Authority;
use retune_tests::{EchoClient, SHAPES, call, note};
use serde_json::{Value, json};
use tonic::metadata::{MetadataKey, MetadataValue};
use tonic::{Code, Request, Status};

use crate::authorizing;

type Headers = &'static [(&'static str, &'static str)];

/// A server with TLS and one without, and a client of each kind.
struct Scene {
    nodes: [Node; 2],
    clients: Vec<(&'static str, Channel)>,
}

impl Scene {
    fn new() -> Self {
        let (network, authority) = (Network::default(), Authority::default());
        let tls = ServerTls::optionally_mutual(&authority.issue("a").identity(), &authority.pem());
        let nodes = [network.serve_with("a", |it| it.tls(tls.unwrap())), network.serve("b")];
        let secure = |tls: ClientTls| network.builder("https://a").tls(tls).build().unwrap();
        let named = |name, alternatives| {
            let identity = authority.issue_named(name, alternatives).identity();
            (name, secure(authority.trusted().identity(&identity)))
        };
        let clients = vec![
            named("web", &["spiffe://shop/web"][..]),
            named("till", &["till.shop.example", "desk.shop.example"]),
            named("both", &["both.shop.example", "spiffe://shop/one", "spiffe://shop/two"]),
            named("bare", &[]),
            ("anonymous", secure(authority.trusted())),
            ("plain", network.channel("b:1")),
        ];
        Self { nodes, clients }
    }

    fn set(&self, policy: &Value) {
        for node in &self.nodes {
            let chain = authorizing(&policy.to_string()).unwrap();
            node.server.control().set_interceptors(chain).unwrap();
        }
    }

    fn client(&self, name: &str) -> &Channel {
        &self.clients.iter().find(|(known, _)| *known == name).unwrap().1
    }

    /// The clients whose `Put` with these headers is admitted.
    async fn admitted(&self, headers: Headers) -> String {
        let mut names = Vec::new();
        for (name, channel) in &self.clients {
            names.extend(is_admitted(put_request(channel, with(headers)).await).then_some(*name));
        }
        names.join(" ")
    }
}

fn with(headers: Headers) -> Request<retune_tests::Note> {
    let mut request = Request::new(note("hello"));
    for (key, value) in headers {
        let metadata = request.metadata_mut();
        if key.ends_with("-bin") {
            let value = MetadataValue::from_bytes(value.as_bytes());
            metadata.append_bin(MetadataKey::from_static(key), value);
        } else {
            metadata.append(*key, value.parse().unwrap());
        }
    }
    request
}

fn is_admitted<T>(result: Result<T, Status>) -> bool {
    result.inspect_err(|it| assert_eq!(it.code(), Code::PermissionDenied, "{it:?}")).is_ok()
}

/// A policy that admits what `rule` matches, and one that admits everything else.
fn both_ways(mut rule: Value) -> [(Value, bool); 2] {
    rule["name"] = "rule".into();
    let all = json!([{ "name": "all" }]);
    [
        (json!({ "name": "p", "allow_rules": [rule] }), true),
        (json!({ "name": "p", "allow_rules": all, "deny_rules": [rule] }), false),
    ]
}

#[tokio::test(start_paused = true)]
async fn principals_match_uris_then_dns_names_then_the_subject() {
    let scene = Scene::new();
    for (principals, matched) in [
        (json!(["spiffe://shop/web"]), "web"),
        (json!(["spiffe://shop/we", "SPIFFE://shop/web", "spiffe://*/web"]), ""),
        (json!(["spiffe://shop/*"]), "web both"),
        (json!(["spiffe://shop/web*"]), "web"),
        (json!(["*/two"]), "both"),
        (json!(["desk.shop.example"]), "till"),
        (json!(["*.shop.example"]), "till both"),
        (json!(["CN=bare,O=Shop"]), "bare"),
        (json!(["CN=web,*", "till.*"]), "web till"),
        (json!(["bare"]), ""),
        (json!(["*"]), "web till both bare"),
        (json!([""]), "anonymous"),
        (json!(["*", ""]), "web till both bare anonymous"),
        (json!([]), "web till both bare anonymous plain"),
        (json!(null), "web till both bare anonymous plain"),
    ] {
        for (policy, allows) in both_ways(json!({ "source": { "principals": principals } })) {
            scene.set(&policy);
            let names = scene.clients.iter().map(|(name, _)| *name);
            let expected = names.filter(|name| matched.split(' ').any(|it| it == *name) == allows);
            assert_eq!(scene.admitted(&[]).await, Vec::from_iter(expected).join(" "), "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_path_and_every_header_must_match() {
    let scene = Scene::new();
    let paths = |paths: Value| json!({ "paths": paths });
    let role = |values: Value| json!({ "headers": [{ "key": "X-Role", "values": values }] });
    let two =
        json!({ "headers": [{ "key": "a", "values": ["1"] }, { "key": "b", "values": ["2"] }] });
    let mixed = json!({ "paths": ["*/Get"], "headers": [{ "key": "a", "values": ["1"] }] });
    let binary = json!({ "headers": [{ "key": "id-bin", "values": ["seven"] }] });
    let cases: [(Value, Headers, bool); 25] = [
        (paths(json!(["/echo.Echo/Put"])), &[], true),
        (paths(json!(["/echo.Echo/Pu", "echo.Echo/Put", "/echo.echo/put"])), &[], false),
        (paths(json!(["/echo.Echo/Get", "/echo.Echo/*"])), &[], true),
        (paths(json!(["/echo.Other/*"])), &[], false),
        (paths(json!(["*/Put"])), &[], true),
        (paths(json!(["*/Get"])), &[], false),
        (paths(json!(["*Echo*", "/echo.*/Put"])), &[], false),
        (paths(json!(["*"])), &[], true),
        (paths(json!([])), &[], true),
        (role(json!(["clerk", "chief"])), &[("x-role", "chief")], true),
        (role(json!(["chief"])), &[("x-role", "Chief")], false),
        (role(json!(["chi*"])), &[("x-role", "chief")], true),
        (role(json!(["*ief"])), &[("x-role", "chief")], true),
        (role(json!(["*"])), &[("x-role", "chief")], true),
        (role(json!(["*"])), &[("x-role", "")], false),
        (role(json!(["*"])), &[], false),
        (role(json!([""])), &[("x-role", "")], true),
        (role(json!([""])), &[], false),
        (role(json!(["clerk,chief"])), &[("x-role", "clerk"), ("x-role", "chief")], true),
        (role(json!(["clerk", "chief"])), &[("x-role", "clerk"), ("x-role", "chief")], false),
        (two.clone(), &[("a", "1"), ("b", "2")], true),
        (two, &[("a", "1")], false),
        (mixed, &[("a", "1")], false),
        (binary.clone(), &[("id-bin", "seven")], true),
        (binary, &[("id-bin", "eight")], false),
    ];
    for (request, headers, matches) in cases {
        for (policy, allows) in both_ways(json!({ "request": request })) {
            scene.set(&policy);
            let answer = put_request(scene.client("plain"), with(headers)).await;
            assert_eq!(is_admitted(answer), matches == allows, "{policy} with {headers:?}");
        }
    }
}

/// The story of the gRFC's example: administrators may call a whole service, any client with TLS
/// may call one method if it sends a header, and nobody may call a third.
#[tokio::test(start_paused = true)]
async fn a_deny_rule_beats_every_allow_rule() {
    let scene = Scene::new();
    scene.set(&json!({
        "name": "shop",
        "allow_rules": [
            {
                "name": "chiefs",
                "source": { "principals": ["spiffe://shop/web", "spiffe://shop/one"] },
                "request": { "paths": ["/echo.Echo/*"] },
            },
            {
                "name": "trials",
                "source": { "principals": ["*", ""] },
                "request": {
                    "paths": ["/echo.Echo/Put", "/echo.Echo/Get"],
                    "headers": [{ "key": "trial", "values": ["/beta/*"] }],
                },
            },
        ],
        "deny_rules": [{ "name": "closed", "request": { "paths": ["*/Get"] } }],
    }));
    let trial: Headers = &[("trial", "/beta/7")];
    assert_eq!(scene.admitted(&[]).await, "web both");
    assert_eq!(scene.admitted(&[("trial", "/alpha/7")]).await, "web both");
    assert_eq!(scene.admitted(trial).await, "web till both bare anonymous");
    for (_, channel) in &scene.clients {
        assert!(!is_admitted(EchoClient::new(channel.clone()).get(with(trial)).await));
    }
    for shape in SHAPES.into_iter().filter(|it| !matches!(it, Shape::Unary | Shape::OneWay)) {
        assert!(is_admitted(call(scene.client("web").clone(), shape, note("a")).await));
        assert!(!is_admitted(call(scene.client("till").clone(), shape, note("a")).await));
    }
}
