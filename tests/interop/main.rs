//! Retune against other gRPC stacks: Python's grpcio in both directions, and grpcurl.
//!
//! They need `grpcurl`, Debian's `grpc-proto`, and a `python3` with grpcio and grpcio-tools.

mod http2;

use std::fs;
use std::process::Stdio;

use retune_tests::pki::Authority;
use retune_tests::secs;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

const CASES: [&str; 14] = [
    "empty_unary",
    "large_unary",
    "client_streaming",
    "server_streaming",
    "ping_pong",
    "empty_stream",
    "custom_metadata",
    "status_code_and_message",
    "special_status_message",
    "unimplemented_method",
    "unimplemented_service",
    "cancel_after_begin",
    "cancel_after_first_response",
    "timeout_on_sleeping_server",
];

const CLIENT_COMPRESSED: [&str; 2] = ["client_compressed_unary", "client_compressed_streaming"];
const SERVER_COMPRESSED: [&str; 2] = ["server_compressed_unary", "server_compressed_streaming"];

/// The TLS flags of a server and its client, both empty for plain text.
struct Security {
    server: Vec<String>,
    client: Vec<String>,
    files: TempDir,
}

impl Security {
    fn plain_and_tls() -> [Self; 2] {
        let (files, authority) = (TempDir::new().unwrap(), Authority::default());
        let leaf = authority.issue("127.0.0.1");
        let file = |flag: &str, contents: &[u8]| {
            let path = files.path().join(flag);
            fs::write(&path, contents).unwrap();
            format!("--{flag}={}", path.display())
        };
        let server = vec![
            "--use_tls".to_owned(),
            file("tls_cert_file", leaf.pem.as_bytes()),
            file("tls_key_file", leaf.key.as_bytes()),
        ];
        let client = vec!["--use_tls".to_owned(), file("ca_file", &authority.pem())];
        let plain = Self { server: vec![], client: vec![], files: TempDir::new().unwrap() };
        [plain, Self { server, client, files }]
    }
}

/// A server's process, which ends when this is dropped.
struct Running {
    process: Child,
    output: BufReader<ChildStdout>,
    port: u16,
}

impl Running {
    async fn start(server: &mut Command) -> Self {
        server.arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = server.spawn().unwrap_or_else(|error| panic!("{server:?}: {error}"));
        let (mut output, mut line) =
            (BufReader::new(process.stdout.take().unwrap()), String::new());
        timeout(secs(60), output.read_line(&mut line)).await.unwrap().unwrap();
        Self { process, output, port: line.trim().parse().expect("the server did not start") }
    }

    async fn run_cases(&self, client: &mut Command, cases: &str) -> String {
        output_of(aim(client, self.port, cases)).await
    }

    /// Returns what it printed.
    async fn kill(mut self) -> String {
        self.process.kill().await.unwrap();
        let mut printed = String::new();
        self.output.read_to_string(&mut printed).await.unwrap();
        printed
    }
}

fn aim<'a>(client: &'a mut Command, port: u16, cases: &str) -> &'a mut Command {
    client.args(["--server_host=127.0.0.1", &format!("--server_port={port}")]);
    client.arg(format!("--test_case={cases}"))
}

async fn output_of(command: &mut Command) -> String {
    let output = timeout(secs(120), command.kill_on_drop(true).output()).await;
    let command = command.as_std();
    let output = output.unwrap().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python.arg("-B").arg(format!("{}/interop/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}

fn ours(binary: &str, full_policy: bool) -> Command {
    let mut ours = Command::new(binary);
    ours.arg(format!("--full_policy={full_policy}"));
    ours
}

const CLIENT: &str = env!("CARGO_BIN_EXE_interop-client");
const SERVER: &str = env!("CARGO_BIN_EXE_interop-server");

async fn our_client_passes_against(server: impl Fn() -> Command, client_compressed: [&str; 2]) {
    for security in Security::plain_and_tls() {
        let server = Running::start(server().args(&security.server)).await;
        for full_policy in [false, true] {
            let mut printed = String::new();
            for case in [&CASES[..], &client_compressed, &SERVER_COMPRESSED].concat() {
                let mut client = ours(CLIENT, full_policy);
                printed += &server.run_cases(client.args(&security.client), case).await;
            }
            assert_eq!(printed.contains("intercepted"), full_policy);
        }
    }
}

#[tokio::test]
async fn our_client_passes_every_case_against_our_server() {
    our_client_passes_against(|| ours(SERVER, false), CLIENT_COMPRESSED).await;
}

/// The store is read from the environment, so this needs a process of its own.
#[tokio::test]
async fn a_client_with_the_systems_roots_trusts_those_and_no_others() {
    let [_, security] = Security::plain_and_tls();
    let server = Running::start(ours(SERVER, false).args(&security.server)).await;
    let store = security.files.path().join("store");
    let trusted = fs::read(security.files.path().join("ca_file")).unwrap();
    for (authorities, complaint) in [
        ([Authority::default().pem(), trusted].concat(), None),
        (Authority::default().pem(), Some("invalid peer certificate")),
        (Vec::new(), Some("the system's authorities: none found")),
    ] {
        fs::write(&store, authorities).unwrap();
        let mut client = ours(CLIENT, false);
        client.arg("--use_tls").env("SSL_CERT_FILE", &store).env_remove("SSL_CERT_DIR");
        let output = aim(&mut client, server.port, "empty_unary").output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), complaint.is_none(), "{said}");
        assert!(said.contains(complaint.unwrap_or_default()), "{said}");
    }
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools, and Debian's grpc-proto"]
async fn our_client_passes_every_case_against_grpcio() {
    // grpcio does not show a handler whether its request was compressed.
    let unprobed = ["client_compressed_unary_noprobe", "client_compressed_streaming_noprobe"];
    our_client_passes_against(|| python("server.py"), unprobed).await;
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools, and Debian's grpc-proto"]
async fn grpcio_passes_every_case_against_our_server() {
    // grpcio's client cannot compress only some messages of a stream.
    let cases = [&CASES[..], &CLIENT_COMPRESSED[..1], &SERVER_COMPRESSED].concat();
    for security in Security::plain_and_tls() {
        for full_policy in [false, true] {
            let server = Running::start(ours(SERVER, full_policy).args(&security.server)).await;
            let mut client = python("client.py");
            let printed = server.run_cases(client.args(&security.client), &cases.join(",")).await;
            assert_eq!(printed, format!("passed {}\n", cases.join("\npassed ")));
            assert_eq!(server.kill().await.contains("intercepted"), full_policy);
        }
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_lists_and_calls_our_server() {
    let server = Running::start(&mut ours(SERVER, true)).await;
    let address = format!("127.0.0.1:{}", server.port);
    let grpcurl = async |arguments: &[&str]| {
        output_of(Command::new("grpcurl").arg("-plaintext").args(arguments)).await
    };

    let services = grpcurl(&[&address, "list"]).await;
    assert!(services.lines().any(|line| line == "grpc.testing.TestService"), "{services}");
    let (request, method) = (r#"{"response_size": 3}"#, "grpc.testing.TestService/UnaryCall");
    let reply = grpcurl(&["-d", request, &address, method]).await;
    assert!(reply.contains(r#""body": "AAAA""#), "{reply}");
}
