//! Checks the checks: breaks core or the runtime in a temporary copy, one way at a time, and
//! requires a model or the simulation to fail each time.
//!
//! ```text
//! cargo run -p retune-mutate [PART OF A MUTANT'S NAME]
//! cargo run -p retune-mutate simulation      # each of its faults, with the first seed that fails
//! cargo run -p retune-mutate switched        # the faults that share one build
//! ```

mod engine_faults;
mod faults;
mod limit_faults;
mod mutants;
mod rollout_faults;
mod routing_faults;
mod sandbox;
mod simulation_faults;
mod suite;
mod switches;
mod transport_faults;
mod trust_faults;

use std::process::ExitCode;

use mutants::Mutant;
use sandbox::Sandbox;
use suite::{Model, Suite, Target, Verdict};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SWITCHED: [&[switches::Switched]; 7] = [
    engine_faults::FAULTS,
    transport_faults::FAULTS,
    limit_faults::FAULTS,
    rollout_faults::FAULTS,
    routing_faults::FAULTS,
    trust_faults::FAULTS,
    simulation_faults::FAULTS,
];

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let mutants = mutants::named(&sandbox, &wanted)?;
    let mut switched = Vec::from_iter(SWITCHED.into_iter().flatten());
    switched.retain(|fault| fault.full_name().contains(&wanted));
    let total = mutants.len() + switched.len();
    if total == 0 {
        return Err(format!("no mutant's name contains {wanted:?}").into());
    }
    let is_needed = |target: &Target| mutants.iter().any(|mutant| mutant.targets.contains(target));
    let targets: Vec<_> = Target::ALL.iter().copied().filter(is_needed).collect();
    let models = pass_unmodified(&sandbox, &targets)?;

    let mut survivors = 0;
    for mutant in &mutants {
        println!("\n{}", mutant.name);
        survivors += usize::from(!is_caught(&sandbox, mutant, &models)?);
    }
    // The simulation builds the real runtime, which the models' faults need not suit.
    let (simulated, modelled): (Vec<_>, Vec<_>) =
        switched.into_iter().partition(|fault| fault.target == Target::Simulation);
    survivors += switches::survivors(&sandbox, &modelled, "models/engine/src/rt/mod.rs")?;
    survivors += switches::survivors(&Sandbox::new()?, &simulated, "runtime/src/rt/mod.rs")?;
    println!("\n{} of {total} mutants caught", total - survivors);
    if survivors > 0 {
        return Err("give each survivor a model, or make its ordering Relaxed".into());
    }
    Ok(())
}

/// Requires every model to pass. Returns them smallest first, which finds most catches at once.
fn pass_unmodified(sandbox: &Sandbox, targets: &[Target]) -> Result<Vec<Model>> {
    let suite = Suite::build(sandbox, targets)?;
    let mut models = Vec::new();
    println!("executions  model");
    for model in suite.models()? {
        match suite.run(&model)? {
            Verdict::Passed { executions } => {
                println!("{executions:>10}  {model}");
                models.push((executions, model));
            }
            Verdict::Failed { reason } => {
                return Err(format!("{model} fails with no mutation: {reason}").into());
            }
        }
    }
    models.sort();
    Ok(models.into_iter().map(|(_, model)| model).collect())
}

/// A compile error or a timeout is an error, not a catch.
fn is_caught(sandbox: &Sandbox, mutant: &Mutant, models: &[Model]) -> Result<bool> {
    let build = || Suite::build(sandbox, mutant.targets);
    let suite = sandbox.with_file(&mutant.file, &mutant.source, build)?;
    'targets: for &target in mutant.targets {
        let mut own: Vec<_> = models.iter().filter(|model| model.target == target).collect();
        own.sort_by_key(|model| !model.name.contains(mutant.hint));
        for model in own {
            if let Verdict::Failed { reason } = suite.run(model)? {
                println!("  caught by {model}\n    {reason}");
                continue 'targets;
            }
        }
        println!("  SURVIVED {}", target.name());
        return Ok(false);
    }
    Ok(true)
}
