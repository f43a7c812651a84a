//! Many clients on one key.

use std::sync::Arc;

use crate::samples::registry;
use futures_util::future::join_all;
use retune::config::EtcdSource;
use retune::{Channel, Server};
use retune_tests::{EchoClient, EchoServer, Service, methods, note, secs};
use tokio::sync::watch;
use tonic::{Request, Status};

use super::member::{KEY, Member};
use super::reaches;
use crate::stage::{listing, when};

const CLIENTS: usize = 20;

/// Both tags carry the edition, and only odd editions have a timeout.
fn edition(number: u32) -> String {
    let timeout = if number % 2 == 1 { "timeout = '60s'\n" } else { "" };
    listing("tag trial-tag")
        + timeout
        + &format!("settings.tag.metadata.x-outer = '{number}'\n")
        + &format!("settings.trial-tag.metadata.x-inner = '{number}'\n")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs etcd on PATH"]
async fn twenty_clients_under_load_take_every_update_whole_also_across_a_restart() {
    // The edition of each client's latest call, as the server saw it.
    let seen = Arc::new(watch::Sender::new([0; CLIENTS]));
    let (service, latest) = (Service::default(), Arc::clone(&seen));
    service.script(move |arrival| {
        let number = |name| arrival.header(name).unwrap().parse::<u32>().unwrap();
        let (client, edition) = (number("x-client") as usize, number("x-outer"));
        let has_timeout = arrival.header("grpc-timeout").is_some();
        let is_whole = number("x-inner") == edition && has_timeout == (edition % 2 == 1);
        if !is_whole || edition < latest.borrow()[client] {
            return Err(Status::data_loss("a mixed or outdated policy"));
        }
        latest.send_modify(|latest| latest[client] = edition);
        Ok(())
    });
    let server = Server::builder().add_service(EchoServer::new(service.clone()));
    let server = server.bind("127.0.0.1:0").await.unwrap();
    let mut etcd = Member::start(None).await;
    etcd.put(&edition(1)).await;

    let (mut sources, mut loads, (running, _)) = (Vec::new(), Vec::new(), watch::channel(true));
    for client in 0..CLIENTS {
        let channel = Channel::builder(server.local_addr()).methods(methods()).build().unwrap();
        let source = EtcdSource::new(etcd.address(), KEY);
        sources.push(source.attach(&channel.control(), &registry()).await.unwrap());
        let (running, service) = (running.subscribe(), service.clone());
        loads.push(tokio::spawn(async move {
            while *running.borrow() {
                let mut request = Request::new(note("load"));
                request.metadata_mut().insert("x-client", client.into());
                EchoClient::new(channel.clone()).get(request).await.unwrap();
                service.take_arrivals();
            }
        }));
    }
    let all_call_under = async |number| {
        let mut seen = seen.subscribe();
        let all = seen.wait_for(|latest| *latest == [number; CLIENTS]);
        tokio::time::timeout(secs(60), all).await.unwrap().unwrap();
    };
    all_call_under(1).await;

    for number in 2..=5 {
        if number == 4 {
            etcd.kill().await;
            join_all(sources.iter().map(|source| when(source, |now| now.outage.is_some()))).await;
            seen.send_replace([0; CLIENTS]);
            all_call_under(3).await;
            etcd.launch().await;
        }
        let revision = etcd.put(&edition(number)).await;
        join_all(sources.iter().map(|source| reaches(source, revision))).await;
        all_call_under(number).await;
    }

    running.send_replace(false);
    for load in loads {
        load.await.expect("no call should fail");
    }
    assert!(sources.iter().all(|source| source.status().generation == 6));
}
