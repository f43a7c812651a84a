//! The server alone, on one thread, under h2load: calls for each second of its CPU time, and its
//! instructions for each call. It needs h2load and valgrind, on Linux.
//!
//! Arguments: `--peer PROGRAM` adds another server of the same echo. It must print its address on
//! one line, and exit when its input closes.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use prost::Message;
use retune_benches::stubs::Note;
use retune_benches::{Link, Running, Stack};

const SERVE_FLAG: &str = "--serve";
const STACKS: [(&str, Stack); 5] = [
    ("tonic", Stack::Tonic),
    ("tonic, with its router", Stack::RoutedTonic),
    ("Retune, empty", Stack::EMPTY),
    ("Retune, with policy", Stack::WITH_POLICY),
    ("Retune, full", Stack::FULL),
];

const ROUNDS: usize = 21;
const CALLS_PER_ROUND: u32 = 10_000;
/// The difference between a run of each length leaves out the start and the end.
const COUNTED_CALLS: [u32; 2] = [1000, 5000];

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let own = env::current_exe().unwrap().display().to_string();
    let command = |(name, _): &(&str, _)| vec![own.clone(), SERVE_FLAG.into(), (*name).to_owned()];
    let mut commands: Vec<_> = STACKS.iter().map(|stack| (stack.0, command(stack))).collect();
    match &arguments[..] {
        [flag, name] if flag == SERVE_FLAG => return serve(name),
        [flag, program] if flag == "--peer" => commands.push(("the peer", vec![program.clone()])),
        _ => {}
    }
    let note = Note { payload: vec![7; 64].into(), ..Note::default() }.encode_to_vec();
    fs::write(scratch("request"), [&[0], &(note.len() as u32).to_be_bytes()[..], &note].concat())
        .unwrap();

    let servers: Vec<_> = commands.iter().map(|(_, command)| Server::start(command)).collect();
    let (mut rates, mut order) =
        (vec![Vec::new(); servers.len()], Vec::from_iter(0..servers.len()));
    for _ in 0..ROUNDS {
        fastrand::shuffle(&mut order);
        order.iter().for_each(|at| rates[*at].push(servers[*at].calls_per_cpu_second()));
    }
    servers.into_iter().for_each(Server::stop);

    println!(
        "| server | calls per CPU-second, against tonic | instructions per call |\n|---|--:|--:|"
    );
    for ((name, command), own) in commands.iter().zip(&rates) {
        let mut ratios: Vec<_> =
            own.iter().zip(&rates[0]).map(|(own, tonic)| own / tonic).collect();
        ratios.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quartile| ratios[(ROUNDS - 1) * quartile / 4]);
        println!(
            "| {name} | {median:.2} ({low:.2} to {high:.2}) | {:.0} |",
            instructions(name, command)
        );
    }
}

fn scratch(name: &str) -> String {
    format!("{}/served.{name}", env!("CARGO_TARGET_TMPDIR"))
}

fn serve(name: &str) {
    let (_, stack) = STACKS.into_iter().find(|(known, _)| *known == name).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let running = Running::start(stack, Link::default()).await;
        println!("{}", running.address);
        _ = tokio::task::spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new())).await;
    });
}

fn instructions(name: &str, command: &[String]) -> f64 {
    let file = scratch(&name.replace([',', ' '], ""));
    let [few, many] = COUNTED_CALLS.map(|calls| {
        let valgrind =
            ["valgrind", "--quiet", "--tool=callgrind", &format!("--callgrind-out-file={file}")];
        let server = Server::start(&[&valgrind.map(String::from), command].concat());
        server.load(calls);
        server.stop();
        let profile = fs::read_to_string(&file).unwrap();
        profile
            .lines()
            .find_map(|line| line.strip_prefix("totals: "))
            .unwrap()
            .parse::<f64>()
            .unwrap()
    });
    (many - few) / f64::from(COUNTED_CALLS[1] - COUNTED_CALLS[0])
}

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(command: &[String]) -> Self {
        let mut process = Command::new(&command[0]);
        let mut process = process
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let address =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address }
    }

    /// Four connections of 16 calls each.
    fn load(&self, calls: u32) {
        let output = Command::new("h2load")
            .args(["-c4", "-m16", &format!("-n{calls}"), "-d", &scratch("request")])
            .args(["-H", "content-type: application/grpc", "-H", "te: trailers"])
            .arg(format!("http://{}/echo.Echo/Get", self.address))
            .output()
            .expect("this benchmark needs h2load");
        // An error is HTTP 200 too, so only the bytes show that each call got its echo.
        let echoed = fs::metadata(scratch("request")).unwrap().len() * u64::from(calls);
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            report.contains(&format!("({echoed}) data")),
            "not every call succeeded:\n{report}"
        );
    }

    fn calls_per_cpu_second(&self) -> f64 {
        let before = self.cpu_nanoseconds();
        self.load(CALLS_PER_ROUND);
        f64::from(CALLS_PER_ROUND) * 1e9 / (self.cpu_nanoseconds() - before)
    }

    fn cpu_nanoseconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let stats =
            threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")));
        stats.map(|stat| stat.unwrap().split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    fn stop(mut self) {
        drop(self.process.stdin.take());
        self.process.wait().unwrap();
    }
}
