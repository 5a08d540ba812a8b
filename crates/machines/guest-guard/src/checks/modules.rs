//! Modules that are new, or that have left the list and not the kernel.

use std::collections::HashSet;

use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Module, Result, View};
use wildmatch::WildMatch;

use super::check::{Check, Rules, Suspicion};

struct Modules {
    /// The modules that were there at first, by address and name.
    original: HashSet<(u64, String)>,
    allowed: Vec<WildMatch>,
    /// Whether the kernel's taint says anything. It cannot if it was there at first, or if an allowed module may cause
    /// it.
    heeds_taint: bool,
}

pub fn start(view: &View, rules: &Rules) -> Result<Box<dyn Check>> {
    let allowed = &rules.allowed_modules;
    Ok(Box::new(Modules {
        original: view.modules()?.into_iter().map(|it| Ok((it.address(), it.name()?))).collect::<Result<_>>()?,
        // The kernel treats `-` and `_` in a module's name alike.
        allowed: allowed.iter().map(|pattern| WildMatch::new(&pattern.replace('-', "_"))).collect(),
        heeds_taint: allowed.is_empty() && !view.has_had_foreign_module()?,
    }))
}

impl Check for Modules {
    fn audit(&mut self, view: &View, _: Trigger) -> Result<Vec<Suspicion>> {
        let (known, listed, mut suspicions) = (view.modules_by_other_ways()?, view.modules()?, Vec::new());
        let (mut seen, is_settled) =
            (HashSet::<_>::from_iter(listed.iter().copied().map(Module::address)), !view.is_changing_modules()?);
        for module in known.into_iter().filter(|module| seen.insert(module.address())) {
            let finding = Finding::new(format!("the module {:?} is hidden from the module list", module.name()?));
            suspicions.push(Suspicion { is_settled, ..finding.into() });
        }
        for module in listed {
            let key = (module.address(), module.name()?);
            if !self.original.contains(&key) && !self.allowed.iter().any(|pattern| pattern.matches(&key.1)) {
                suspicions.push(
                    Finding::new(format!("the module {:?} was loaded, and is not in allow_modules", key.1)).into(),
                );
            }
        }
        if suspicions.is_empty() && self.heeds_taint && view.has_had_foreign_module()? {
            // The taint comes a moment before the module is on the list.
            let finding = Finding::new("a module from outside the kernel's own build was loaded, and has gone again");
            suspicions.push(Suspicion { is_settled: false, ..finding.into() });
        }
        Ok(suspicions)
    }
}
