//! An attempt interceptor that sends a bearer token. It keeps the token, fetches one at a time, and
//! fetches a fresh one after UNAUTHENTICATED, which retry then sends.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retune::{
    Call, Chain, Channel, Interceptor, Methods, Next, Outcome, Retry, RetryOptions, Server,
};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{DESCRIPTORS, OrderId, Shop};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Status};

struct Bearer {
    issuer: Arc<Issuer>,
    /// Attempts that find the cell empty share one fetch. If that fails, the next one tries.
    latest: Mutex<Arc<OnceCell<Token>>>,
}

struct Token {
    header: AsciiMetadataValue,
    renew_at: Instant,
}

impl Bearer {
    /// The latest cell, after starting an empty one if `is_spent` says so.
    fn cell(&self, is_spent: impl FnOnce(&Arc<OnceCell<Token>>) -> bool) -> Arc<OnceCell<Token>> {
        let mut latest = self.latest.lock().expect("nothing panics under this lock");
        if is_spent(&latest) {
            *latest = Arc::default();
        }
        Arc::clone(&latest)
    }
}

impl Interceptor for Bearer {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let cell = self.cell(|cell| cell.get().is_some_and(|it| it.renew_at <= Instant::now()));
        let token = cell.get_or_try_init(|| self.issuer.fetch()).await?;
        call.metadata_mut().insert("authorization", token.header.clone());
        let outcome = next.run(call).await;
        if outcome.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated) {
            // Only the token that was refused: another attempt may have replaced it already.
            self.cell(|latest| Arc::ptr_eq(latest, &cell));
        }
        outcome
    }
}

/// Stands for your identity provider. Tokens are numbered from 1.
#[derive(Default)]
struct Issuer {
    issued: AtomicU32,
    revoked: AtomicU32,
}

// Relaxed throughout: the numbers are the only data.
impl Issuer {
    async fn fetch(&self) -> Result<Token, Status> {
        sleep(Duration::from_millis(50)).await;
        let number = self.issued.fetch_add(1, Ordering::Relaxed) + 1;
        let header = format!("Bearer {number}").parse::<AsciiMetadataValue>();
        let mut header = header.map_err(|_| Status::internal("the token is not printable"))?;
        header.set_sensitive(true);
        Ok(Token { header, renew_at: Instant::now() + Duration::from_secs(300) })
    }

    fn issued(&self) -> u32 {
        self.issued.load(Ordering::Relaxed)
    }

    fn revoke_all(&self) {
        self.revoked.store(self.issued(), Ordering::Relaxed);
    }

    fn accepts(&self, header: &AsciiMetadataValue) -> bool {
        let number = header.to_str().ok().and_then(|it| it.strip_prefix("Bearer ")?.parse().ok());
        let valid = self.revoked.load(Ordering::Relaxed) + 1..=self.issued();
        number.is_some_and(|number: u32| valid.contains(&number))
    }
}

struct RequireToken(Arc<Issuer>);

impl Interceptor for RequireToken {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        if !call.metadata().get("authorization").is_some_and(|header| self.0.accepts(header)) {
            return Err(Status::unauthenticated("the token is not valid"));
        }
        next.run(call).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let issuer = Arc::new(Issuer::default());
    let server = Server::builder()
        .interceptors(Chain::new().with(RequireToken(Arc::clone(&issuer))))
        .add_service(OrdersServer::new(Shop))
        .bind("127.0.0.1:0")
        .await?;

    // Only idempotent methods are retried. A call to another fails, and the next has a fresh token.
    let codes = [Code::Unavailable, Code::Unauthenticated].into();
    let bearer = Bearer { issuer: Arc::clone(&issuer), latest: Mutex::default() };
    let channel = Channel::builder(server.local_addr())
        .methods(Methods::from_descriptors(DESCRIPTORS)?)
        .attempt_interceptors(Chain::new().with(bearer))
        .retry(Retry::BuiltIn(RetryOptions { codes, ..Default::default() }))
        .build()?;

    for (when, expected) in [("with no token", 1), ("with it kept", 1), ("with it revoked", 2)] {
        if expected > 1 {
            issuer.revoke_all();
        }
        let calls = JoinSet::from_iter((0..20).map(|id| {
            let mut orders = OrdersClient::new(channel.clone());
            async move { orders.get(OrderId { id }).await }
        }));
        calls.join_all().await.into_iter().try_for_each(|reply| reply.map(drop))?;
        println!("20 calls at once, {when}: all succeeded; fetches so far: {}", issuer.issued());
        assert_eq!(issuer.issued(), expected);
    }

    channel.stop(Duration::from_secs(1)).await;
    server.stop(Duration::from_secs(1)).await;
    Ok(())
}
