//! Where the kernel rewrites its own code while it runs.

use std::ops::Range;

use super::{Module, relative};
use crate::{Error, Result, Symbols, View};

/// The prefix of a static call's trampoline.
const TRAMPOLINE: &str = "__SCT__";
/// The calls by which the function tracer reaches whoever is tracing.
const TRACER_CALLS: [&str; 3] = ["ftrace_call", "ftrace_regs_call", "ftrace_graph_call"];
const JUMP_ENTRY: u64 = 16;
const CALL_ENTRY: u64 = 8;
const KPROBE_BUCKETS: u64 = 64;
const MAX_TRACE_PAGES: usize = 1 << 12;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: u64,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// A static key's branch, which does nothing or jumps to this address.
    Branch(u64),
    /// A static call, or its trampoline.
    Call,
    /// The start of a function that can be traced.
    Trace,
}

impl View<'_> {
    /// Lists the patch sites of the kernel's own image.
    pub fn sites(&self) -> Result<Vec<Site>> {
        // A kernel that is built without one of these has neither its table nor its sites.
        let table = |start, stop, size| match (self.kernel.address(start), self.kernel.address(stop)) {
            (Ok(start), Ok(stop)) => (start, stop.wrapping_sub(start) / size),
            _ => (0, 0),
        };
        let branches = table("__start___jump_table", "__stop___jump_table", JUMP_ENTRY);
        let calls = table("__start_static_call_sites", "__stop_static_call_sites", CALL_ENTRY);
        self.sites_in(self.kernel.text()?, branches, calls, &self.kernel.symbols)
    }

    /// Each table is a start and a count.
    fn sites_in(
        &self,
        text: Range<u64>,
        branches: (u64, u64),
        calls: (u64, u64),
        symbols: &Symbols,
    ) -> Result<Vec<Site>> {
        let branch = |(place, [a, b, c, d, target @ ..]): (u64, [u8; 8])| Site {
            address: relative(place, [a, b, c, d]),
            kind: SiteKind::Branch(relative(place.wrapping_add(4), target)),
        };
        let branches = self.table(branches.0, branches.1, JUMP_ENTRY)?.into_iter().map(branch);
        let calls = self.table(calls.0, calls.1, CALL_ENTRY)?.into_iter().map(|(place, bytes)| relative(place, bytes));
        let named = symbols.iter().filter(|it| it.name.starts_with(TRAMPOLINE) || TRACER_CALLS.contains(&&*it.name));
        let calls = calls.chain(named.map(|it| it.address)).map(|address| Site { address, kind: SiteKind::Call });
        let traced = self.traceable()?.into_iter().map(|address| Site { address, kind: SiteKind::Trace });
        let mut sites = Vec::from_iter(branches.chain(calls).chain(traced).filter(|it| text.contains(&it.address)));
        sites.sort_by_key(|site| site.address);
        Ok(sites)
    }

    fn traceable(&self) -> Result<Vec<u64>> {
        let Ok(first) = self.kernel.address("ftrace_pages_start") else { return Ok(Vec::new()) };
        let (mut page, mut addresses) = (self.object("ftrace_page", self.space.word(first)?)?, Vec::new());
        let size = self.object("dyn_ftrace", 0)?.size();
        for _ in 0..MAX_TRACE_PAGES {
            let records = self.table(page.number("records")?, page.number("index")?, size)?;
            addresses.extend(records.into_iter().map(|(_, address)| u64::from_le_bytes(address)));
            let Some(next) = page.follow("next")? else { return Ok(addresses) };
            page = next;
        }
        Err(Error::Endless("the function tracer's table"))
    }

    /// The addresses that a traced function may call first: the tracer's entries, and BPF's programs and trampolines.
    pub fn tracers(&self) -> Result<Vec<u64>> {
        let mut entries =
            Vec::from_iter(["ftrace_caller", "ftrace_regs_caller"].into_iter().flat_map(|it| self.kernel.address(it)));
        let lists = [
            ("ftrace_ops_trampoline_list", "ftrace_ops", "list", "trampoline"),
            ("bpf_kallsyms", "bpf_ksym", "lnode", "start"),
        ];
        for (head, record, link, entry) in lists {
            let Ok(head) = self.variable("list_head", head) else { continue };
            for registered in head.list(record, link)? {
                entries.push(registered.number(entry)?);
            }
        }
        Ok(entries)
    }

    /// The addresses at which kprobes are registered.
    pub fn probes(&self) -> Result<Vec<u64>> {
        let Ok(table) = self.kernel.address("kprobe_table") else { return Ok(Vec::new()) };
        let mut addresses = Vec::new();
        for bucket in 0..KPROBE_BUCKETS {
            for probe in self.object("hlist_head", table.wrapping_add(8 * bucket))?.list("kprobe", "hlist")? {
                addresses.push(probe.number("addr")?);
            }
        }
        Ok(addresses)
    }
}

impl Module<'_> {
    pub fn sites(self) -> Result<Vec<Site>> {
        let table = |start, count| match self.0.at(start) {
            Ok(start) => Ok((start.value()?, self.0.number(count)?)),
            Err(_) => Ok((0, 0)),
        };
        let (branches, calls) =
            (table("jump_entries", "num_jump_entries")?, table("static_call_sites", "num_static_call_sites")?);
        self.0.view.sites_in(self.text()?, branches, calls, &self.symbols()?)
    }
}
