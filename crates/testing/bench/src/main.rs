//! cordon's benchmarks. A file of workloads gives a list of [`Row`]s, and is named in [`WORKLOADS`].

mod audits;
mod boxes;
mod c_project;
mod debugging;
mod figure;
mod guarded_programs;
mod installs;
mod investigation;
mod lockstep;
mod machines;
mod recording;
mod report;
mod resets;
mod row;
mod secrets;
mod servers;
mod site;
mod steal;
mod windows;

use std::process::ExitCode;

use clap::Parser;
use cordon_testkit::Scene;

use crate::row::Row;
use crate::steal::Ticks;

const WORKLOADS: &[&[Row]] = &[
    boxes::ROWS,
    recording::ROWS,
    servers::ROWS,
    installs::ROWS,
    secrets::ROWS,
    guarded_programs::ROWS,
    audits::ROWS,
    investigation::ROWS,
    debugging::ROWS,
    lockstep::ROWS,
    machines::ROWS,
    resets::ROWS,
    windows::ROWS,
];

/// The programs that `scripts/test` does not install, and a row that needs each.
const EXTRA_PROGRAMS: [(&str, &str); 3] = [("bwrap", "startup"), ("bwrap", "home"), ("povray", "povray")];

/// Measures cordon, as an ordinary user. Exits with 1 if a figure misses its target
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// Only these rows
    #[arg(value_name = "ROW", value_parser = rows().map(|row| row.name).collect::<Vec<_>>())]
    rows: Vec<String>,
    /// How many times to run each workload [default: its own]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// Print JSON, with every sample, in place of the table
    #[arg(long)]
    json: bool,
    /// Say what each row measures
    #[arg(long)]
    list: bool,
}

fn rows() -> impl Iterator<Item = &'static Row> + Clone {
    WORKLOADS.iter().copied().flatten()
}

fn main() -> ExitCode {
    let args = Args::parse();
    let chosen = rows().filter(|row| args.rows.is_empty() || args.rows.iter().any(|name| name == row.name));
    if args.list {
        chosen.for_each(|row| println!("{:16}{}", row.name, row.about));
        return ExitCode::SUCCESS;
    }
    for (program, row) in EXTRA_PROGRAMS.into_iter().filter(|(_, row)| chosen.clone().any(|it| it.name == *row)) {
        if Scene::user().host_sh(&format!("command -v {program}")).any_status().run().status != 0 {
            eprintln!("the row {row} needs {program}: install it for all users, or name only other rows");
            return ExitCode::from(2);
        }
    }
    let mut figures = Vec::new();
    for row in chosen {
        eprintln!("{}: {}", row.name, row.about);
        let start = Ticks::now();
        let measured = (row.measure)(args.runs.map_or(row.runs, usize::from));
        eprintln!("A hypervisor took {}% of the processors' time.", start.stolen_percent());
        if args.rows.len() != 1 {
            // All of them take about an hour, which a failure in the last should not waste.
            eprintln!("{}\n", report::table(&measured));
        }
        figures.extend(measured);
    }
    println!("{}", if args.json { report::json(&figures) } else { report::table(&figures) });
    if figures.iter().any(|figure| figure.holds() == Some(false)) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
