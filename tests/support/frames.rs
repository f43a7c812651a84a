//! A server that writes HTTP/2 frames by hand, for what h2 would not send.

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

pub struct HandWritten(DuplexStream);

impl HandWritten {
    pub async fn accept(mut io: DuplexStream) -> Self {
        io.read_exact(&mut [0; 24]).await.unwrap();
        let mut server = Self(io);
        server.write(SETTINGS, &[]).await;
        server
    }

    /// Reads up to the next request, and returns its stream's id.
    pub async fn next_request(&mut self) -> u32 {
        self.try_next_request().await.expect("the client closed the connection")
    }

    /// The same, or `None` if the client closes the connection first.
    pub async fn try_next_request(&mut self) -> Option<u32> {
        loop {
            let [a, b, c, kind] = self.0.read_u32().await.ok()?.to_be_bytes();
            let (_flags, id) = (self.0.read_u8().await, self.0.read_u32().await.unwrap());
            let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
            self.0.read_exact(&mut payload).await.unwrap();
            if kind == HEADERS {
                return Some(id);
            }
        }
    }

    /// GOAWAY with NO_ERROR.
    pub async fn go_away(&mut self, last_id: u32) {
        self.write(GOAWAY, &[last_id.to_be_bytes(), [0; 4]].concat()).await;
    }

    /// RST_STREAM with REFUSED_STREAM.
    pub async fn refuse(&mut self, id: u32) {
        self.write_on(id, RST_STREAM, &7_u32.to_be_bytes()).await;
    }

    /// SETTINGS with a new MAX_CONCURRENT_STREAMS.
    pub async fn limit_streams(&mut self, streams: u8) {
        self.write(SETTINGS, &[0, 3, 0, 0, 0, streams]).await;
    }

    async fn write(&mut self, kind: u8, payload: &[u8]) {
        self.write_on(0, kind, payload).await;
    }

    async fn write_on(&mut self, id: u32, kind: u8, payload: &[u8]) {
        let head = [0, 0, payload.len() as u8, kind, 0];
        self.0.write_all(&[&head[..], &id.to_be_bytes(), payload].concat()).await.unwrap();
    }
}
