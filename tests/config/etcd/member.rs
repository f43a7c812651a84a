//! A one-member etcd cluster on loopback, and a relay that can cut it off.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Instant;

use etcd_client::Client;
use retune::config::Revision;
use retune_tests::{millis, secs};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

pub const KEY: &str = "/policy";

pub struct Member {
    process: Option<Child>,
    /// For clients in plain text, for clients over mutual TLS, and for peers.
    addresses: [SocketAddr; 3],
    has_tls: bool,
    directory: TempDir,
}

impl Member {
    /// `tls` is the PEM of an authority for clients, a certificate and its key.
    pub async fn start(tls: Option<[String; 3]>) -> Self {
        let (directory, has_tls) = (TempDir::new().unwrap(), tls.is_some());
        for (name, pem) in ["ca.pem", "cert.pem", "key.pem"].iter().zip(tls.into_iter().flatten()) {
            fs::write(directory.path().join(name), pem).unwrap();
        }
        let addresses = [(); 3]
            .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|reserved| reserved.local_addr().unwrap());
        let mut member = Self { process: None, addresses, has_tls, directory };
        member.launch().await;
        member
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.addresses[1]
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    /// Starts the process on the same data and ports, and waits until it answers.
    pub async fn launch(&mut self) {
        let [plain, secure, peer] = self.addresses;
        let mut flags = format!(
            "--name only --data-dir data --heartbeat-interval 20 --election-timeout 200 \
             --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
             --initial-cluster only=http://{peer} --bcrypt-cost 4 --enable-grpc-gateway=false \
             --advertise-client-urls http://{plain} --listen-client-urls http://{plain}"
        );
        if self.has_tls {
            flags += &format!(
                ",https://{secure} --client-cert-auth --trusted-ca-file ca.pem \
                 --cert-file cert.pem --key-file key.pem"
            );
        }
        let log = self.directory.path().join("log");
        let process = Command::new("etcd")
            .args(flags.split_whitespace())
            .current_dir(&self.directory)
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn();
        let began = Instant::now();
        self.process = Some(process.expect("etcd should be on PATH"));

        // etcd has no way to announce that it is ready, short of systemd's.
        while !self.client().await.status().await.is_ok_and(|status| status.leader() != 0) {
            let is_alive = self.process.as_mut().unwrap().try_wait().unwrap().is_none();
            assert!(
                is_alive && began.elapsed() < secs(60),
                "{}",
                fs::read_to_string(&log).unwrap()
            );
            tokio::time::sleep(millis(20)).await;
        }
    }

    pub async fn client(&self) -> Client {
        Client::connect([self.address().to_string()], None).await.unwrap()
    }

    pub async fn put(&self, document: &str) -> Revision {
        put(&mut self.client().await, document).await
    }
}

pub async fn put(client: &mut Client, document: &str) -> Revision {
    Revision::Etcd(client.put(KEY, document, None).await.unwrap().header().unwrap().revision())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open, and never carry anything again.
    Silent,
}

pub struct Relay {
    pub address: SocketAddr,
    pub link: watch::Sender<Link>,
}

impl Relay {
    pub async fn to(member: &Member) -> Self {
        let (listener, etcd) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), member.address());
        let (address, (link, state)) = (listener.local_addr().unwrap(), watch::channel(Link::Up));
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, TcpStream::connect(etcd).await.unwrap(), state.clone()));
            }
        });
        Self { address, link }
    }
}

async fn carry(mut near: TcpStream, mut far: TcpStream, mut state: watch::Receiver<Link>) {
    let is_silent = tokio::select! {
        biased;
        link = state.wait_for(|link| *link != Link::Up) => link.is_ok_and(|link| *link == Link::Silent),
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => false,
    };
    if is_silent {
        std::future::pending().await
    }
}
