//! The code of the kernel and of its modules, compared with copies.

use std::collections::HashMap;
use std::ops::Range;

use cordon_guard::ranges::split_aligned;
use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Module, PAGE, Result, Site, SiteKind, View};

use super::check::{Check, Rules, Suspicion, difference};
use super::patches::{self, LONGEST, Targets};
use crate::names;

struct Text {
    kernel: Code,
    /// The modules' code, by address and serial number. Each is copied when it is first seen live.
    modules: HashMap<(u64, u64), Code>,
    /// The kprobes that were set when a copy was taken, and so are part of it.
    copied_probes: Vec<u64>,
    notes: Vec<String>,
}

struct Code {
    range: Range<u64>,
    /// The code as it was at first, with the kernel's own patches since.
    expected: Vec<u8>,
    /// The places that the kernel may patch, in order, each with its length.
    sites: Vec<(Site, usize)>,
    /// The parts of pages that have yet to pass in this audit.
    unchecked: Vec<Range<u64>>,
}

pub fn start(view: &View, _: &Rules) -> Result<Box<dyn Check>> {
    let kernel = Code::copy(view, view.kernel.text()?, view.sites()?)?;
    let mut text = Text { kernel, modules: HashMap::new(), copied_probes: view.probes()?, notes: Vec::new() };
    text.follow_modules(view, &view.modules()?)?;
    Ok(Box::new(text))
}

impl Text {
    fn follow_modules(&mut self, view: &View, listed: &[Module]) -> Result<()> {
        let mut live = Vec::new();
        for module in listed {
            let key = (module.address(), module.serial()?);
            if !module.is_live()? {
                continue;
            }
            live.push(key);
            if !self.modules.contains_key(&key) {
                let code = Code::copy(view, module.text()?, module.sites()?)?;
                self.copied_probes.extend(view.probes()?.into_iter().filter(|probe| code.range.contains(probe)));
                self.modules.insert(key, code);
            }
        }
        self.modules.retain(|key, _| live.contains(key));
        Ok(())
    }
}

impl Check for Text {
    fn audit(&mut self, view: &View, trigger: Trigger) -> Result<Vec<Suspicion>> {
        if trigger != Trigger::Recheck {
            for code in self.modules.values_mut().chain([&mut self.kernel]) {
                code.mark_unchecked();
            }
        }
        let listed = view.modules()?;
        self.follow_modules(view, &listed)?;
        let (mut targets, mut suspicions) = (None, Vec::new());
        for code in [&mut self.kernel].into_iter().chain(self.modules.values_mut()) {
            code.pass_unchanged(view)?;
            while let Some(part) = code.unchecked.last().cloned() {
                let targets = match &mut targets {
                    Some(targets) => targets,
                    none => none.insert(present_targets(view, &listed)?),
                };
                match code.check(view, part, targets, &self.copied_probes, &mut self.notes)? {
                    None => {
                        code.unchecked.pop();
                    }
                    Some(finding) => {
                        suspicions.push(finding.into());
                        break;
                    }
                }
            }
        }
        Ok(suspicions)
    }

    fn notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}

fn present_targets(view: &View, modules: &[Module]) -> Result<Targets> {
    let code = modules.iter().map(|module| module.text()).chain([view.kernel.text()]).collect::<Result<_>>()?;
    Ok(Targets { code, tracers: view.tracers()?, probes: view.probes()? })
}

impl Code {
    fn copy(view: &View, range: Range<u64>, sites: Vec<Site>) -> Result<Self> {
        let expected = view.space.bytes(range.clone())?;
        let measure =
            |site: Site| Some((site, patches::length(&site, *expected.get((site.address - range.start) as usize)?)));
        let sites = sites.into_iter().filter(|site| range.contains(&site.address)).filter_map(measure).collect();
        Ok(Self { range, expected, sites, unchecked: Vec::new() })
    }

    /// Lists the last page first, since pages are taken from the end.
    fn mark_unchecked(&mut self) {
        self.unchecked.clear();
        self.unchecked.extend(split_aligned(self.range.clone(), PAGE));
        self.unchecked.reverse();
    }

    fn offsets(&self, part: &Range<u64>) -> Range<usize> {
        (part.start - self.range.start) as usize..(part.end - self.range.start) as usize
    }

    fn pass_unchanged(&mut self, view: &View) -> Result<()> {
        let mut changed = Vec::new();
        for part in &self.unchecked {
            if !view.space.holds(part.start, &self.expected[self.offsets(part)])? {
                changed.push(part.clone());
            }
        }
        self.unchecked = changed;
        Ok(())
    }

    /// Takes the kernel's own patches in `part` into the copy, and returns the first other change.
    fn check(
        &mut self,
        view: &View,
        part: Range<u64>,
        targets: &Targets,
        copied_probes: &[u64],
        notes: &mut Vec<String>,
    ) -> Result<Option<Finding>> {
        // An instruction may straddle two pages.
        let start = part.start.saturating_sub(LONGEST as u64).max(self.range.start);
        let around = start..part.end.saturating_add(LONGEST as u64).min(self.range.end);
        let (found, offsets) = (view.space.bytes(around.clone())?, self.offsets(&around));
        let expected = &mut self.expected[offsets];
        for address in part {
            let index = (address - start) as usize;
            if expected[index] == found[index] {
                continue;
            }
            let before = &self.sites[..self.sites.partition_point(|(site, _)| site.address <= address)];
            let site = before.last().filter(|(site, length)| address - site.address < *length as u64);
            let patch = site.and_then(|(site, length)| {
                let place = (site.address - start) as usize;
                found.get(place..place + length).filter(|patch| targets.allow(site, patch)).map(|patch| (place, patch))
            });
            let byte_at = |address: u64| found.get(address.wrapping_sub(start) as usize).copied();
            if let Some((place, patch)) = patch {
                expected[place..][..patch.len()].copy_from_slice(patch);
                if let Some((Site { kind: SiteKind::Trace, .. }, _)) = site
                    && notes.is_empty()
                {
                    notes.push("the guest traced its kernel's functions".into());
                }
            } else if let Some(probe) = targets.probe_over(address, byte_at) {
                notes.push(format!("the guest set a kprobe at {}", names::in_kernel(view, probe)));
            } else if !copied_probes.iter().any(|probe| address.wrapping_sub(*probe) < LONGEST as u64) {
                let summary = format!("the kernel's code was changed at {}", names::in_kernel(view, address));
                return Ok(Some(Finding {
                    damage: difference(address, &expected[index..], &found[index..]),
                    ..Finding::new(summary)
                }));
            }
        }
        Ok(None)
    }
}
