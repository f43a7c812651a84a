//! Who may read and write.

use std::os::unix::fs::PermissionsExt;

use retune::Channel;
use retune::admin::Admin;
use retune::admin::proto::GetStatusRequest;
use retune::admin::proto::admin_client::AdminClient;
use retune::config::Registry;
use retune::tls::ServerTls;
use retune_tests::pki::Authority;
use retune_tests::{Logs, Rig};
use tonic::Code;

use crate::process::{Process, apply, group, set, set_for, undo};

#[tokio::test]
async fn a_socket_file_is_its_owners_alone() {
    let process = Process::new().await;
    let file = process.directory.path().join("admin.sock").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn no_write_gets_past_require() {
    let process = Process::with(&Registry::with_stock().require(["audit"])).await;
    process.set(&["interceptors=[audit]"]).await;
    for request in [
        set("channel", &["interceptors=[]"]),
        set("channel", &["interceptors=[]", "methods./echo.Echo/*.interceptors=[audit]"]),
        set_for("1s", &["interceptors=[propagate]"]),
        apply("version = 1\nmember = 'channel'\ninterceptors = []"),
        undo(),
    ] {
        assert!(process.refusal(request).await.contains("`audit` is required"));
    }
    process.refusal(set("channel", &["settings.audit=<from code>"])).await;
}

#[tokio::test]
async fn plain_tcp_only_reads() {
    let rig = Rig::new();
    let group = group(&rig, &Registry::with_stock());
    let one_way = ServerTls::new(&Authority::default().issue("localhost").identity()).unwrap();
    for admin in [Admin::new(&group), Admin::new(&group).tls(one_way)] {
        let error = admin.writable().bind("127.0.0.1:0").await.unwrap_err();
        assert!(error.to_string().contains("needs a socket file or mutual TLS"), "{error}");
    }

    let admin = Admin::new(&group).bind("127.0.0.1:0").await.unwrap();
    let mut client = AdminClient::new(Channel::builder(admin.local_addr()).build().unwrap());
    assert!(!client.get_status(GetStatusRequest {}).await.unwrap().get_ref().writable);
    client.check(set("channel", &["timeout=1s"])).await.unwrap();
    let refusal = client.publish(set("channel", &["timeout=1s"])).await.unwrap_err();
    assert_eq!((refusal.code(), rig.channel.control().generation()), (Code::PermissionDenied, 1));
}

#[tokio::test]
async fn beyond_loopback_even_reading_needs_mutual_tls() {
    let rig = Rig::new();
    let group = group(&rig, &Registry::with_stock());
    let one_way = ServerTls::new(&Authority::default().issue("localhost").identity()).unwrap();
    for admin in
        [Admin::new(&group), Admin::new(&group).writable(), Admin::new(&group).tls(one_way)]
    {
        let error = admin.bind("0.0.0.0:0").await.unwrap_err();
        assert!(error.to_string().contains("needs a socket file or mutual TLS"), "{error}");
    }
}

#[tokio::test]
async fn over_tcp_a_write_needs_a_client_certificate() {
    let (logs, rig, authority) = (Logs::capture(), Rig::new(), Authority::default());
    let identity = authority.issue("127.0.0.1").identity();
    let tls = ServerTls::optionally_mutual(&identity, &authority.pem()).unwrap();
    let admin = Admin::new(&group(&rig, &Registry::with_stock())).writable().tls(tls);
    let admin = admin.bind("127.0.0.1:0").await.unwrap();
    let write = async |tls| {
        let channel = Channel::builder(admin.local_addr()).tls(tls).build().unwrap();
        AdminClient::new(channel).publish(set("channel", &["timeout=1s"])).await
    };
    assert_eq!(write(authority.trusted()).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(rig.channel.control().generation(), 1);
    write(authority.trusted().identity(&authority.issue("on-call").identity())).await.unwrap();
    assert!(logs.lines_with("took a write")[0].contains("on-call"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_lists_and_calls_it() {
    let rig = Rig::new();
    let admin = Admin::new(&group(&rig, &Registry::new())).bind("127.0.0.1:0").await.unwrap();
    let grpcurl = |what| {
        let arguments = ["-plaintext", &admin.local_addr().to_string(), what].map(str::to_owned);
        let output = std::process::Command::new("grpcurl").args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(grpcurl("list").contains("retune.admin.v1.Admin"));
    assert!(grpcurl("retune.admin.v1.Admin/GetStatus").contains(r#""name": "channel""#));
}
