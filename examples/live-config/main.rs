//! Drives a client's policy from a file, while it calls a flaky server twice a second.
//!
//! ```text
//! cargo run --example live-config -- examples/policy.toml
//! cargo run --example live-config -- --check examples/policy.toml
//! cargo run --example live-config -- --check-service-config examples/live-config/service-config.json
//! ```

mod canary;
mod registry;
mod shop;
mod tenant;

use std::error::Error;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::process::ExitCode;
use std::time::Duration;

use retune::config::{FileSource, MAX_DOCUMENT_BYTES, check_file};
use retune::{Channel, Methods, Policy, Server};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{DESCRIPTORS, OrderId};
use tonic::Request;
use tonic::metadata::MetadataValue;

use self::registry::registry;
use self::shop::FlakyShop;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (file, result) = match arguments.as_slice() {
        [flag, file] if flag == "--check" => (file, print_policy(file)),
        [flag, file] if flag == "--check-service-config" => (file, print_service_config(file)),
        [file] if !file.as_encoded_bytes().starts_with(b"-") => (file, serve(file)),
        _ => {
            eprintln!("usage: live-config [--check | --check-service-config] FILE");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("{}: {error}", file.display());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print_policy(file: &OsStr) -> Result<(), Box<dyn Error>> {
    let methods = Methods::from_descriptors(DESCRIPTORS)?;
    println!("{}", check_file::<Policy>(&registry(), file)?.against(&methods)?);
    Ok(())
}

/// The file may be any service's, so it is read with no knowledge of the shop's methods.
fn print_service_config(file: &OsStr) -> Result<(), Box<dyn Error>> {
    let mut json = Vec::new();
    File::open(file)?.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut json)?;
    println!("{}", Policy::default().import_service_config(json)?);
    Ok(())
}

#[tokio::main]
async fn serve(file: &OsStr) -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().without_time().init();
    let shop = OrdersServer::new(FlakyShop::default());
    let server = Server::builder().add_service(shop).bind("127.0.0.1:0").await?;
    let methods = Methods::from_descriptors(DESCRIPTORS)?;
    let channel = Channel::builder(server.local_addr()).methods(methods).build()?;

    let source = FileSource::new(file).attach(&channel.control(), &registry()).await?;
    println!("Edit {} to change the policy. Ctrl-C ends.", file.display());
    let mut status = source.subscribe();
    let report = async {
        loop {
            println!("status: {}", *status.borrow_and_update());
            if status.changed().await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = report => {}
        () = place_calls(OrdersClient::new(channel.clone())) => {}
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }

    source.stop().await;
    channel.stop(Duration::from_secs(1)).await;
    server.stop(Duration::from_secs(1)).await;
    Ok(())
}

async fn place_calls(mut orders: OrdersClient<Channel>) {
    for (id, tenant) in (1..).zip(["acme", "globex", "acme", "initech"].into_iter().cycle()) {
        let mut request = Request::new(OrderId { id });
        request.metadata_mut().insert("x-tenant", MetadataValue::from_static(tenant));
        match orders.get(request).await {
            Ok(order) => println!("call {id}: the server saw {}", order.get_ref().note),
            Err(status) => println!("call {id}: {:?}: {}", status.code(), status.message()),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
