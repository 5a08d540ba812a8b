//! Programs that must not run.

use std::collections::HashSet;

use cordon_guard::Trigger;
use cordon_guard::scanners::Forbidden;
use cordon_introspect::{Result, View};

use super::check::{Check, Rules, Suspicion};

struct Programs(Vec<Forbidden>);

pub fn start(_: &View, rules: &Rules) -> Result<Box<dyn Check>> {
    Ok(Box::new(Programs(rules.forbidden.clone())))
}

impl Check for Programs {
    fn audit(&mut self, view: &View, _: Trigger) -> Result<Vec<Suspicion>> {
        let (mut seen, mut suspicions) = (HashSet::new(), Vec::new());
        // This goes by threads, since a process can outlive its first.
        for thread in if self.0.is_empty() { Vec::new() } else { view.threads()? } {
            if !thread.memory_id()?.is_some_and(|id| seen.insert(id)) {
                continue;
            }
            let Some(program) = thread.program()? else { continue };
            let paths = [Some(program.path()?), thread.invoked_as()?];
            let mut pairs = paths.iter().flatten().flat_map(|path| self.0.iter().map(move |it| (it, path)));
            if let Some((forbidden, path)) = pairs.find(|(forbidden, path)| forbidden.names(path)) {
                suspicions.push(Suspicion { pid: Some(thread.pid()?), ..forbidden.finding(path.as_ref()).into() });
            }
        }
        Ok(suspicions)
    }
}
