//! What was published and what each call ran, and the check of one against the other.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::{Mutex, MutexGuard};

use retune::{Control, Retry, ServerControl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Client,
    Server,
}

/// The interceptors that one pass through a chain entered, each with the generation that it saw.
type Trail = Vec<(u64, &'static str)>;

#[derive(Default)]
pub struct Ledger(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    /// Each generation's chain and most attempts.
    published: BTreeMap<(Side, u64), (Vec<String>, u32)>,
    running: HashMap<u64, Running>,
    /// How often each exact behaviour was seen.
    seen: BTreeMap<Behaviour, u64>,
}

#[derive(Default)]
struct Running {
    client: Trail,
    server: Trail,
    attempts: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Behaviour {
    side: Side,
    trail: Trail,
    attempts: u32,
    succeeded: bool,
}

#[derive(Default)]
struct Row {
    calls: u64,
    successes: u64,
    attempts: u64,
    mixed: u64,
}

impl Ledger {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn published(&self, client: &Control, server: &ServerControl) {
        let (client, server) = (client.current(), server.current());
        let names = |chain: &retune::Chain| chain.names().map(str::to_owned).collect();
        let attempts = match client.policy.retry {
            Retry::BuiltIn(options) => options.max_attempts,
            _ => 1,
        };
        self.pages().published.extend([
            ((Side::Client, client.generation), (names(&client.policy.interceptors), attempts)),
            ((Side::Server, server.generation), (names(&server.policy.interceptors), 1)),
        ]);
    }

    pub fn entered(&self, id: u64, side: Side, generation: u64, name: &'static str) {
        let mut pages = self.pages();
        let call = pages.running.entry(id).or_default();
        let trail = if side == Side::Client { &mut call.client } else { &mut call.server };
        trail.push((generation, name));
    }

    /// To the server, each attempt is a call of its own.
    pub fn handled(&self, id: u64, succeeded: bool) {
        let mut pages = self.pages();
        let call = pages.running.entry(id).or_default();
        call.attempts += 1;
        let trail = mem::take(&mut call.server);
        *pages
            .seen
            .entry(Behaviour { side: Side::Server, trail, attempts: 1, succeeded })
            .or_default() += 1;
    }

    pub fn ended(&self, id: u64, succeeded: bool) {
        let mut pages = self.pages();
        let Running { client: trail, attempts, .. } = pages.running.remove(&id).unwrap_or_default();
        *pages
            .seen
            .entry(Behaviour { side: Side::Client, trail, attempts, succeeded })
            .or_default() += 1;
    }

    /// Prints a row per generation, and returns how many calls matched no single generation.
    pub fn report(&self) -> u64 {
        let pages = self.pages();
        let mut rows = BTreeMap::<_, Row>::new();
        for (call, &count) in &pages.seen {
            let generation = call.trail.first().map_or(0, |(generation, _)| *generation);
            let names: Vec<_> = call.trail.iter().map(|(_, name)| *name).collect();
            let is_whole =
                pages.published.get(&(call.side, generation)).is_some_and(|(chain, most)| {
                    let tried_enough = if call.succeeded {
                        call.attempts <= *most
                    } else {
                        call.attempts == *most
                    };
                    *chain == names
                        && tried_enough
                        && call.trail.iter().all(|(seen, _)| *seen == generation)
                });
            let row = rows.entry((call.side, generation, names.join(" > "))).or_default();
            row.calls += count;
            row.successes += count * u64::from(call.succeeded);
            row.attempts += count * u64::from(call.attempts);
            row.mixed += count * u64::from(!is_whole);
        }

        println!("\nside    generation    calls  success  attempts/call  chain that ran");
        for ((side, generation, chain), row) in &rows {
            let share = |part: u64| part as f64 / row.calls as f64;
            let (calls, success, attempts) =
                (row.calls, share(row.successes) * 100.0, share(row.attempts));
            println!(
                "{side:?}  {generation:>10}  {calls:>7}  {success:>6.1}%  {attempts:>13.2}  {chain}"
            );
        }
        let mixed = rows.values().map(|row| row.mixed).sum();
        println!("\ncalls that mixed generations: {mixed}");
        mixed
    }
}
