//! gRPC's negative HTTP/2 cases. The server writes its frames by hand, as no library would.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::thread;

use prost::Message;
use retune_tests::interop::proto::{SimpleRequest, SimpleResponse};
use retune_tests::interop::zeros;
use tokio::process::Command;

use crate::{CLIENT, aim, ours, output_of, python};

const CASES: [&str; 8] = [
    "goaway",
    "rst_after_header",
    "rst_during_data",
    "rst_after_data",
    "ping",
    "max_streams",
    "no_df_padding_sanity_test",
    "data_frame_padding",
];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

const MAX_CONCURRENT_STREAMS: u8 = 3;
const INITIAL_WINDOW_SIZE: u8 = 4;
const DEFAULT_WINDOW: i64 = 65_535;

/// What one connection saw.
#[derive(Debug, Default)]
struct Seen {
    requests: usize,
    most_open: usize,
    unanswered_pings: i32,
}

struct Connection {
    case: &'static str,
    is_first: bool,
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    /// The request so far of each stream that has not had its answer.
    open: HashMap<u32, Vec<u8>>,
    complete: VecDeque<u32>,
    /// What the client has granted less what was sent, by stream. Stream 0 is the connection.
    credit: HashMap<u32, i64>,
    stream_window: i64,
    seen: Seen,
}

impl Connection {
    fn serve(case: &'static str, is_first: bool, socket: TcpStream) -> Seen {
        socket.set_nodelay(true).unwrap();
        let mut connection = Self {
            case,
            is_first,
            input: BufReader::new(socket.try_clone().unwrap()),
            output: BufWriter::new(socket),
            open: HashMap::new(),
            complete: VecDeque::new(),
            credit: HashMap::new(),
            stream_window: DEFAULT_WINDOW,
            seen: Seen::default(),
        };
        // It ends when the client closes its socket.
        _ = connection.run();
        connection.seen
    }

    fn run(&mut self) -> io::Result<()> {
        self.input.read_exact(&mut [0; 24])?;
        let one_stream = [0, MAX_CONCURRENT_STREAMS, 0, 0, 0, 1];
        self.send(SETTINGS, 0, 0, if self.case == "max_streams" { &one_stream } else { &[] })?;
        loop {
            match self.complete.pop_front() {
                Some(stream) => self.answer(stream)?,
                None => self.receive()?,
            }
        }
    }

    fn answer(&mut self, stream: u32) -> io::Result<()> {
        let request = SimpleRequest::decode(&self.open[&stream][5..]).unwrap();
        let message = SimpleResponse { payload: zeros(request.response_size) }.encode_to_vec();
        let reply = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        self.seen.requests += 1;

        if self.case == "goaway" && self.is_first {
            self.send(GOAWAY, 0, 0, &[stream.to_be_bytes(), [0; 4]].concat())?;
        }
        self.ping()?;
        let head = block(&[(":status", "200"), ("content-type", "application/grpc")]);
        self.send(HEADERS, END_HEADERS, stream, &head)?;
        self.ping()?;
        self.ping()?;
        match self.case {
            "rst_after_header" => {}
            "rst_during_data" => self.send_data(stream, &reply[..reply.len() / 2], 16_384, None)?,
            "data_frame_padding" => self.send_data(stream, &reply, 5, Some(255))?,
            "no_df_padding_sanity_test" => self.send_data(stream, &reply, 5, None)?,
            _ => self.send_data(stream, &reply, 16_384, None)?,
        }
        self.ping()?;
        // The client may exit as soon as its call ends, with an answer still unsent.
        while self.seen.unanswered_pings > 0 {
            self.receive()?;
        }
        self.open.remove(&stream);
        if self.case.starts_with("rst_") {
            return self.send(RST_STREAM, 0, stream, &[0; 4]);
        }
        self.send(HEADERS, END_HEADERS | END_STREAM, stream, &block(&[("grpc-status", "0")]))
    }

    fn ping(&mut self) -> io::Result<()> {
        if self.case != "ping" {
            return Ok(());
        }
        self.seen.unanswered_pings += 1;
        self.send(PING, 0, 0, &[7; 8])
    }

    /// Obeys the client's windows, so one that miscounts padding stalls.
    fn send_data(
        &mut self,
        stream: u32,
        data: &[u8],
        per_frame: usize,
        padding: Option<u8>,
    ) -> io::Result<()> {
        for piece in data.chunks(per_frame) {
            let (flags, payload) = match padding {
                Some(length) => (PADDED, [&[length], piece, &vec![0; length.into()]].concat()),
                None => (0, piece.to_vec()),
            };
            for id in [0, stream] {
                *self.credit.entry(id).or_default() -= payload.len() as i64;
            }
            while self.credit[&0] < -DEFAULT_WINDOW || self.credit[&stream] < -self.stream_window {
                self.receive()?;
            }
            self.send(DATA, flags, stream, &payload)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<()> {
        self.output.flush()?;
        let mut head = [0; 9];
        self.input.read_exact(&mut head)?;
        let (length, kind, flags, stream) =
            (number(&head[..3]), head[3], head[4], number(&head[5..]));
        let mut payload = vec![0; length as usize];
        self.input.read_exact(&mut payload)?;
        match kind {
            HEADERS => {
                self.open.insert(stream, Vec::new());
                self.seen.most_open = self.seen.most_open.max(self.open.len());
            }
            DATA => {
                self.open.get_mut(&stream).unwrap().extend(payload);
                self.complete.extend((flags & END_STREAM != 0).then_some(stream));
                for id in [0, stream].into_iter().filter(|_| length > 0) {
                    self.send(WINDOW_UPDATE, 0, id, &length.to_be_bytes())?;
                }
            }
            SETTINGS if flags & ACK == 0 => {
                for setting in payload.chunks(6).filter(|it| it[..2] == [0, INITIAL_WINDOW_SIZE]) {
                    self.stream_window = number(&setting[2..]).into();
                }
                self.send(SETTINGS, ACK, 0, &[])?;
            }
            PING if flags & ACK == 0 => self.send(PING, ACK, 0, &payload)?,
            PING => self.seen.unanswered_pings -= 1,
            WINDOW_UPDATE => *self.credit.entry(stream).or_default() += i64::from(number(&payload)),
            _ => {}
        }
        Ok(())
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        self.output.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes()].concat())?;
        self.output.write_all(payload)
    }
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}

/// HPACK, as short literals with no indexing.
fn block(fields: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat()).collect()
}

/// Runs one case, and returns what each connection that carried a request saw.
async fn play(case: &'static str, client: &mut Command) -> Vec<Seen> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut connections = Vec::new();
    let accept = async {
        loop {
            let socket = listener.accept().await.unwrap().0.into_std().unwrap();
            socket.set_nonblocking(false).unwrap();
            let is_first = connections.is_empty();
            connections.push(thread::spawn(move || Connection::serve(case, is_first, socket)));
        }
    };
    tokio::select! {
        _ = output_of(aim(client, listener.local_addr().unwrap().port(), case)) => {}
        () = accept => {}
    }
    let seen = connections.into_iter().map(|connection| connection.join().unwrap());
    seen.filter(|seen| seen.most_open > 0).collect()
}

async fn passes(cases: &[&'static str], client: impl Fn() -> Command) {
    for &case in cases {
        let seen = play(case, &mut client()).await;
        let requests: Vec<_> = seen.iter().map(|seen| seen.requests).collect();
        match case {
            "goaway" => assert_eq!(requests, [1, 1]),
            "max_streams" => assert_eq!(requests.iter().sum::<usize>(), 11),
            _ => assert_eq!(requests, [1], "{case}"),
        }
        let is_orderly = |seen: &Seen| seen.most_open == 1 && seen.unanswered_pings == 0;
        assert!(seen.iter().all(is_orderly), "{case}: {seen:?}");
    }
}

#[tokio::test]
async fn our_client_passes_every_case() {
    for full_policy in [false, true] {
        passes(&CASES, || ours(CLIENT, full_policy)).await;
    }
}

#[tokio::test]
#[ignore = "needs python3 with grpcio and grpcio-tools, and Debian's grpc-proto"]
async fn grpcio_passes_them_too_which_vouches_for_the_server() {
    // grpcio refuses any padded DATA frame.
    passes(&CASES[..7], || python("client.py")).await;
}
