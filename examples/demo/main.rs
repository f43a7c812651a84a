//! Changes retry and both sides' interceptors under load, and checks that no call mixed two
//! generations. It exits non-zero if one did.

mod ledger;
mod service;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use retune::{Chain, Channel, Methods, Retry, RetryOptions, Server};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{DESCRIPTORS, OrderId};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::ledger::{Ledger, Side};
use self::service::{CALL_ID, FAILURE_RATE, FlakyShop, Step};

const CALLERS: usize = 64;
const PHASE: Duration = Duration::from_millis(700);

type Change<'a> = &'a dyn Fn() -> Result<u64, retune::Error>;

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let ledger = Arc::new(Ledger::default());
    let chain = |side, names: &[&'static str]| -> Chain {
        names.iter().map(|&name| Step { name, side, ledger: Arc::clone(&ledger) }).collect()
    };
    let retry = |max_attempts| {
        let (initial_backoff, max_backoff) = (Duration::from_millis(2), Duration::from_millis(10));
        Retry::BuiltIn(RetryOptions {
            max_attempts,
            initial_backoff,
            max_backoff,
            ..Default::default()
        })
    };

    let server = Server::builder()
        .interceptors(chain(Side::Server, &["auth"]))
        .add_service(OrdersServer::new(FlakyShop(Arc::clone(&ledger))))
        .bind("127.0.0.1:0")
        .await?;
    let channel = Channel::builder(server.local_addr())
        .interceptors(chain(Side::Client, &["log"]))
        .methods(Methods::from_descriptors(DESCRIPTORS)?)
        .build()?;
    let (client, serving) = (channel.control(), server.control());
    ledger.published(&client, &serving);
    println!("{CALLERS} callers; the server fails {:.0}% of attempts", FAILURE_RATE * 100.0);

    let (running, ids) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicU64::new(0)));
    let mut callers = JoinSet::new();
    for _ in 0..CALLERS {
        let (running, ids, ledger) = (Arc::clone(&running), Arc::clone(&ids), Arc::clone(&ledger));
        let mut orders = OrdersClient::new(channel.clone());
        callers.spawn(async move {
            while running.load(Ordering::Relaxed) {
                let id = ids.fetch_add(1, Ordering::Relaxed);
                let mut request = tonic::Request::new(OrderId { id });
                request.metadata_mut().insert(CALL_ID, id.into());
                ledger.ended(id, orders.get(request).await.is_ok());
            }
        });
    }

    let changes: [(&str, Change); 6] = [
        ("client: turn retry on", &|| client.set_retry(retry(2))),
        ("client: swap the chain", &|| {
            client.set_interceptors(chain(Side::Client, &["audit", "tag"]))
        }),
        ("server: swap the chain", &|| {
            serving.set_interceptors(chain(Side::Server, &["auth", "quota"]))
        }),
        ("client: ask for 99 attempts", &|| client.set_retry(retry(99))),
        ("client: change chain, retry and timeout at once", &|| {
            client.update(|policy| {
                policy.interceptors = chain(Side::Client, &["trace", "audit"]);
                policy.retry = retry(5);
                policy.timeout = Some(Duration::from_secs(2));
            })
        }),
        ("server: swap the chain", &|| {
            serving.set_interceptors(chain(Side::Server, &["mtls", "meter"]))
        }),
    ];
    for (what, change) in changes {
        sleep(PHASE).await;
        match change() {
            Ok(generation) => println!("{what} -> generation {generation}"),
            Err(error) => println!("{what} -> rejected: {error}"),
        }
        ledger.published(&client, &serving);
    }
    sleep(PHASE).await;

    running.store(false, Ordering::Relaxed);
    callers.join_all().await;
    channel.stop(Duration::from_secs(1)).await;
    server.stop(Duration::from_secs(1)).await;

    let mixed = ledger.report();
    Ok(if mixed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
