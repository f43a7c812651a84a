//! Retune against other gRPC stacks: Python's grpcio in both directions, and grpcurl.
//!
//! They need `grpcurl`, Debian's `grpc-proto`, and a `python3` with grpcio and grpcio-tools.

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

/// The TLS flags of a server and its client, both empty for plain text.
struct Security {
    server: Vec<String>,
    client: Vec<String>,
    _files: TempDir,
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
        let plain = Self { server: vec![], client: vec![], _files: TempDir::new().unwrap() };
        [plain, Self { server, client, _files: files }]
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
        client.args(["--server_host=127.0.0.1", &format!("--server_port={}", self.port)]);
        output_of(client.arg(format!("--test_case={cases}"))).await
    }

    /// Returns what it printed.
    async fn kill(mut self) -> String {
        self.process.kill().await.unwrap();
        let mut printed = String::new();
        self.output.read_to_string(&mut printed).await.unwrap();
        printed
    }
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
    python.arg("-B").arg(format!("{}/tests/interop/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}

fn ours(binary: &str, full_policy: bool) -> Command {
    let mut ours = Command::new(binary);
    ours.arg(format!("--full_policy={full_policy}"));
    ours
}

const CLIENT: &str = env!("CARGO_BIN_EXE_interop-client");
const SERVER: &str = env!("CARGO_BIN_EXE_interop-server");

async fn our_client_passes_against(server: impl Fn() -> Command) {
    for security in Security::plain_and_tls() {
        let server = Running::start(server().args(&security.server)).await;
        for full_policy in [false, true] {
            let mut printed = String::new();
            for case in CASES {
                let mut client = ours(CLIENT, full_policy);
                printed += &server.run_cases(client.args(&security.client), case).await;
            }
            assert_eq!(printed.contains("intercepted"), full_policy);
        }
    }
}

#[tokio::test]
async fn our_client_passes_every_case_against_our_server() {
    our_client_passes_against(|| ours(SERVER, false)).await;
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools, and Debian's grpc-proto"]
async fn our_client_passes_every_case_against_grpcio() {
    our_client_passes_against(|| python("server.py")).await;
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools, and Debian's grpc-proto"]
async fn grpcio_passes_every_case_against_our_server() {
    for security in Security::plain_and_tls() {
        for full_policy in [false, true] {
            let server = Running::start(ours(SERVER, full_policy).args(&security.server)).await;
            let mut client = python("client.py");
            let printed = server.run_cases(client.args(&security.client), &CASES.join(",")).await;
            assert_eq!(printed, CASES.map(|case| format!("passed {case}\n")).concat());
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
