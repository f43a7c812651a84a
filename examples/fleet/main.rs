//! Three processes to try the `retune` command on. One of their backends is failing.
//!
//! Run `cargo run --example fleet -- DIRECTORY`, and then follow `docs/operating.md`.

mod shop;

use std::error::Error;
use std::path::{self, Path};
use std::process::{Command, Stdio};
use std::{env, fs, io};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match arguments.as_slice() {
        [directory] => start(&path::absolute(directory)?).await,
        [policy, socket, backends] => {
            // Its input closes when the process that started it ends.
            std::thread::spawn(|| {
                _ = io::copy(&mut io::stdin(), &mut io::sink());
                std::process::exit(0)
            });
            shop::run(policy.as_ref(), socket.as_ref(), backends).await
        }
        _ => Err("usage: fleet DIRECTORY".into()),
    }
}

async fn start(directory: &Path) -> Result<(), Box<dyn Error>> {
    let policy = directory.join("policy.toml");
    fs::create_dir_all(directory)?;
    if !policy.exists() {
        fs::write(&policy, shop::POLICY)?;
    }
    let backends = shop::backends().await?;
    let target = Vec::from_iter(backends.iter().map(|it| it.local_addr().to_string())).join(",");

    let sockets = ["a.sock", "b.sock", "c.sock"];
    let mut shops = Vec::new();
    for socket in sockets {
        let mut shop = Command::new(env::current_exe()?);
        shop.current_dir(directory).args(["policy.toml", socket, &target]);
        shops.push(shop.stdin(Stdio::piped()).spawn()?);
    }
    let addresses = sockets.map(|socket| format!("unix:{socket}"));
    println!("Three shops follow {}. In another shell:\n", policy.display());
    println!("  cd {directory:?}\n  export RETUNE_AT={}\n  retune top", addresses.join(","));
    Ok(tokio::signal::ctrl_c().await?)
}
