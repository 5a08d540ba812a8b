//! Processes that have a number or a parent, and are not on the task list.

use std::collections::HashSet;

use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Result, Task, View};

use super::check::{Check, Rules, Suspicion};

struct Hidden;

pub fn start(_: &View, _: &Rules) -> Result<Box<dyn Check>> {
    Ok(Box::new(Hidden))
}

impl Check for Hidden {
    fn audit(&mut self, view: &View, _: Trigger) -> Result<Vec<Suspicion>> {
        let mut known = Vec::new();
        for thread in view.threads()? {
            known.push(thread.process()?);
            known.extend(thread.children()?);
        }
        let mut seen = HashSet::<_>::from_iter(view.processes()?.into_iter().map(|process| process.address()));
        let is_settled = !view.is_changing_tasks()?;
        let report = |process: Task| {
            let (pid, name) = (process.pid()?, process.name()?);
            let finding = Finding::new(format!("process {pid} ({name:?}) is hidden from the task list"));
            Ok(Suspicion { finding, pid: Some(pid), is_settled })
        };
        known.into_iter().filter(|process| seen.insert(process.address())).map(report).collect()
    }
}
