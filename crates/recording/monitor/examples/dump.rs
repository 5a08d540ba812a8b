//! Prints a log's events, a line each, for people who work on cordon: `cargo run --example dump -p cordon-monitor LOG`.

use std::io::Write;

use cordon_log::Reader;
use cordon_log::schema::{Act, Event, Point};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of a log, as in recordings/try.1")?;
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    for (number, event) in (1..).zip(Reader::open(path.as_ref())?) {
        let Event { stream, task, time, after, point, outcome, actions, .. } = event?;
        write!(out, "{number} {:.6} s{stream} t{task} ", time as f64 / 1e6)?;
        match point {
            Some(Point::Call(call)) => {
                let name = cordon_abi::row(call.number).map_or("?", |row| row.name);
                write!(out, "{name}{} {:x?}", if call.fast { "*" } else { "" }, call.args)?;
            }
            Some(Point::Fault(fault)) => write!(out, "fault {} at {:x}", fault.signal, fault.address)?,
            Some(Point::Landmark(it)) => {
                let address = it.general.get(cordon_tracee::Register::Rip as usize).unwrap_or(&0);
                write!(out, "landmark at {address:x}, {} pages, {} words", it.pages.len(), it.words.len() / 2)?;
            }
            None => write!(out, "-")?,
        }
        if let Some(outcome) = outcome {
            write!(out, " = {}", outcome.result)?;
        }
        after.iter().try_for_each(|stream| write!(out, " after s{stream}"))?;
        for act in actions.iter().filter_map(|action| action.act.as_ref()) {
            match act {
                Act::Write(write) => write!(out, "; {} bytes to {:x}", write.data.len(), write.address)?,
                Act::Map(map) => write!(out, "; map {:x}+{:x} {}", map.address, map.length, map.path.escape_ascii())?,
                other => write!(out, "; {:.60}", format!("{other:x?}"))?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
