//! `accept` fails with EMFILE. This lowers a limit of the whole process, so it runs alone.

#![cfg(unix)]

use std::sync::Mutex;

use retune::{Channel, Shape};
use retune_tests::{Logs, Rig, call, note, secs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::runtime::Handle;

#[tokio::test]
async fn a_server_out_of_descriptors_backs_off_quietly_and_recovers() {
    let logs = Logs::capture();
    let rig = Rig::over_tcp(|server| server, |channel| channel).await;
    let held = rig.hold(Shape::Duplex).await;
    let (address, socket) = (rig.server.local_addr(), Mutex::new(TcpSocket::new_v4().ok()));
    let newcomer = Channel::builder(address)
        .connector(move |_| socket.lock().unwrap().take().unwrap().connect(address));

    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    let waiting = tokio::spawn(call(newcomer.build().unwrap(), Shape::Unary, note("")));
    let parks = || Handle::current().metrics().worker_park_count(0);
    let before = parks();
    tokio::time::sleep(secs(2)).await;
    // A hot loop would never let the thread park, and a fixed short pause would often.
    assert!((2..100).contains(&(parks() - before)), "{}", parks() - before);
    rig.get().await.unwrap();
    assert!(!waiting.is_finished());

    setrlimit(Resource::Nofile, limit).unwrap();
    waiting.await.unwrap().unwrap();
    rig.service.hold.release();
    held.await.unwrap().unwrap();
    let complaints = logs.lines_with("cannot accept a connection");
    assert!(matches!(&complaints[..], [only] if only.contains("Too many open files")));
}
