//! What is kept of a halted machine. Its kernel may be in any state, so whatever cannot be read is left out.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use cordon_alarm::{Alarm, Credentials, MachineFacts};
use cordon_guard::evidence::{Entry, Inventory, MAX_FILES, describe, keep};
use cordon_introspect::{Ram, Task, View, write_dump};
use cordon_symbols::Symbols;

use crate::checks::Suspicion;
use crate::names;

/// The names of the dumps at the last clean audit, just after the culprit instruction, and at the alarm.
pub const BEFORE: &str = "clean.dump";
pub const AT: &str = "culprit.dump";
pub const AFTER: &str = "alarm.dump";
/// The name of the symbol table by which Volatility reads the dumps.
const SYMBOLS: &str = "kernel.json";

/// Makes the alarm, without the evidence that takes time to gather.
pub fn alarm(view: &View, scanner: &str, Suspicion { finding, pid, .. }: &Suspicion) -> Alarm {
    let time = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
    let mut alarm = Alarm { scanner: scanner.into(), summary: finding.summary.clone(), time, ..Alarm::default() };
    let process = pid.and_then(|pid| with_memory(view).find(|thread| thread.pid() == Ok(pid)));
    alarm.pid = pid.unwrap_or(0);
    alarm.program = process.and_then(program).unwrap_or_default();
    let memory = process.and_then(|process| process.memory().ok()).unwrap_or_else(|| view.space.clone());
    let read = |address, length| {
        let mut bytes = vec![0; length];
        let length = memory.read_some(address, &mut bytes);
        bytes[..length].to_vec()
    };
    let mut symbols = process.map_or_else(|| Symbols::new(Vec::new(), |_| None), names::of_process);
    describe(finding, &mut symbols, read, &mut alarm);
    alarm
}

pub fn facts(view: &View) -> MachineFacts {
    let modules = view.modules().unwrap_or_default().into_iter().filter_map(|module| module.name().ok());
    MachineFacts { kernel: view.kernel.release.clone(), modules: modules.collect(), ..MachineFacts::default() }
}

pub fn program(thread: Task) -> Option<String> {
    thread.program().ok()??.name().ok()
}

/// The threads of programs, hidden or not.
fn with_memory<'a>(view: &'a View) -> impl Iterator<Item = Task<'a>> {
    let all = view.processes().unwrap_or_default().into_iter().chain(view.threads().unwrap_or_default());
    all.filter(|thread| matches!(thread.memory_id(), Ok(Some(_))))
}

pub fn inventory(view: &View) -> Inventory {
    let (view, mut seen) = (view.afresh(), HashSet::new());
    let entry = |thread: Task| {
        let key = (thread.pid().ok().filter(|pid| seen.insert(*pid))?, program(thread)?);
        let files = thread.files().unwrap_or_default().into_iter().take(MAX_FILES);
        let files = files.filter_map(|(descriptor, file)| Some((descriptor, file.name().ok()?))).collect();
        let credentials = thread.credentials().ok().map(|it| {
            let cordon_introspect::Credentials { uid, euid, gid, egid, capabilities } = it;
            Credentials { uid, euid, gid, egid, capabilities }
        });
        Some((key, Entry { argv: thread.arguments().unwrap_or_default(), credentials, files }))
    };
    with_memory(&view).filter_map(entry).collect()
}

/// Writes a dump and, unless the alarm has it, the table by which Volatility reads it.
pub fn keep_dump(alarm: &mut Alarm, directory: &Path, name: &str, view: &View, ram: &dyn Ram) {
    // An earlier search may have broken off.
    if let Err(error) = std::fs::remove_file(directory.join(name))
        && error.kind() != io::ErrorKind::NotFound
    {
        return alarm.missing.push(format!("{name}: {error}"));
    }
    keep(alarm, directory, name, |file| write_dump(ram, file));
    if !alarm.evidence.iter().any(|name| name == SYMBOLS) {
        keep(alarm, directory, SYMBOLS, |mut file| {
            file.write_all(view.afresh().volatility_symbols().map_err(io::Error::other)?.to_string().as_bytes())
        });
    }
}
