//! nginx or haproxy on loopback, with all of its files in a temporary directory.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Child, Command};

use retune::Channel;
use retune_tests::node::reserve_port;
use retune_tests::{methods, millis, secs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use crate::load::{Load, REVISION};

#[derive(Clone, Copy, Debug)]
pub enum Program {
    /// Without `keepalive`, which is its default, it dials a backend for each call.
    Nginx {
        keepalive: bool,
    },
    Haproxy,
}

pub struct Proxy {
    process: Child,
    config: Config,
    _reserved_port: TcpSocket,
}

struct Config {
    program: Program,
    directory: TempDir,
    address: SocketAddr,
    backends: [SocketAddr; 2],
    revision: u32,
}

impl Proxy {
    /// Returns once the proxy listens.
    pub async fn start(program: Program, backends: [SocketAddr; 2]) -> Self {
        let ((address, _reserved_port), directory) = (reserve_port(), TempDir::new().unwrap());
        let config = Config { program, directory, address, backends, revision: 0 };
        config.write();
        let process = config.command().spawn();
        let process = process.unwrap_or_else(|why| panic!("cannot run {program:?}: {why}"));
        let mut proxy = Self { process, config, _reserved_port };
        let limit = Instant::now() + secs(30);
        while TcpStream::connect(address).await.is_err() {
            assert_eq!(proxy.process.try_wait().unwrap(), None, "{program:?} has exited");
            assert!(Instant::now() < limit, "{program:?} does not listen");
            sleep(millis(10)).await;
        }
        proxy
    }

    /// A channel with the default settings, so with no retry.
    pub fn channel(&self) -> Channel {
        Channel::builder(self.config.address).methods(methods()).build().unwrap()
    }

    /// Has the proxy start new workers, and waits until `load` has a reply from one.
    pub async fn reload(&mut self, load: &Load) {
        self.config.revision += 1;
        self.config.write();
        let signal = match self.config.program {
            Program::Nginx { .. } => Signal::HUP,
            Program::Haproxy => Signal::USR2,
        };
        let mut reloaded = pin!(load.until(|tally| tally.revision == self.config.revision));
        // haproxy ignores the signal until its master has finished the last reload.
        loop {
            kill_process(Pid::from_child(&self.process), signal).unwrap();
            if timeout(secs(1), &mut reloaded).await.is_ok() {
                return;
            }
        }
    }
}

impl Drop for Proxy {
    /// SIGKILL would leave the workers running.
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            _ = self.process.wait();
        }
        if std::thread::panicking() {
            // nginx says here why it failed a call. A refused dial fails none.
            let log = fs::read_to_string(self.config.directory.path().join("error.log"));
            let lines = log.iter().flat_map(|log| log.lines());
            lines
                .filter(|line| !line.contains("Connection refused"))
                .for_each(|it| println!("{it}"));
        }
    }
}

impl Config {
    fn path(&self) -> PathBuf {
        self.directory.path().join("proxy.conf")
    }

    fn command(&self) -> Command {
        let (name, options) = match self.program {
            Program::Nginx { .. } => ("nginx", ["-e", "stderr", "-p", ".", "-c"].as_slice()),
            Program::Haproxy => ("haproxy", ["-W", "-db", "-q", "-f"].as_slice()),
        };
        // Debian installs both where only root's PATH looks.
        let installed = Path::new("/usr/sbin").join(name);
        let mut command = Command::new(if installed.exists() { installed } else { name.into() });
        command.args(options).arg(self.path()).current_dir(&self.directory);
        command
    }

    /// Each proxy tries the other backend if a dial fails, and never repeats a request that it sent.
    fn write(&self) {
        let Self { address, backends: [first, second], revision, .. } = self;
        let text = match self.program {
            Program::Nginx { keepalive } => format!(
                "daemon off;
                pid nginx.pid;
                error_log error.log;
                events {{}}
                http {{
                    access_log off;
                    client_body_temp_path body;
                    fastcgi_temp_path fastcgi;
                    proxy_temp_path proxy;
                    scgi_temp_path scgi;
                    uwsgi_temp_path uwsgi;
                    client_max_body_size 0;
                    upstream backends {{
                        server {first} max_fails=0;
                        server {second} max_fails=0;
                        {keepalive}
                    }}
                    server {{
                        listen {address} http2;
                        add_header {REVISION} {revision};
                        location / {{ grpc_pass grpc://backends; }}
                    }}
                }}\n",
                keepalive = if keepalive { "keepalive 64;" } else { "" },
            ),
            Program::Haproxy => format!(
                "global
                    maxconn 256
                    nbthread 1
                defaults
                    mode http
                    timeout connect 30s
                    timeout client 60s
                    timeout server 60s
                    option redispatch 1
                listen grpc
                    bind {address} proto h2
                    balance roundrobin
                    http-response set-header {REVISION} {revision}
                    server first {first} proto h2
                    server second {second} proto h2\n"
            ),
        };
        fs::write(self.path(), text).unwrap();
    }
}
