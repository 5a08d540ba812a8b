//! Random generators that run inside the program, and whose output is an input like the kernel's.
//!
//! A generator that stirs addresses into its state gives each variant other bytes, and no comparison of what comes of
//! those could tell them from a leak. But any bytes will do for its caller. So each variant runs its own generator,
//! in a wrapper that then brings the bytes to a rendezvous, where the followers get the leader's. Nothing is compared
//! less strictly for this, and no address is made alike.

use std::collections::HashMap;

use cordon_abi::{Args, PAGE, nr};
use cordon_log::Hash;
use cordon_monitor::Result;
use cordon_monitor::arch::{JUMP_WINDOW_BYTES, RegistersExt, Wrapper, jump_window};
use cordon_monitor::layout::Backing;
use cordon_monitor::patches::PatchTarget;
use cordon_record::lockstep::Leader;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::source::Source;

/// The public functions through which all of a generator's output passes, each with the index of its buffer. Only the
/// first group that a file has is wrapped, since later ones lead to it.
const INTERFACES: &[&[(&str, usize)]] = &[
    // OpenSSL 3 and later.
    &[("EVP_RAND_generate", 1)],
    // Earlier versions, and their forks.
    &[("RAND_bytes", 0), ("RAND_priv_bytes", 0), ("RAND_pseudo_bytes", 0), ("RAND_DRBG_bytes", 1)],
];

/// A wrapper calls `getrandom` with these flags, which the kernel refuses without touching the buffer.
const TAG: u32 = 0xc0d0_0000;

/// A function to wrap.
#[derive(Debug)]
struct Entry {
    /// Where it starts in its file.
    offset: u64,
    size: u64,
    buffer: usize,
}

/// The generators in each file that has been mapped as code.
#[derive(Default)]
pub struct Generators(HashMap<Hash, Vec<Entry>>);

impl Generators {
    /// Wraps those of `source`, wherever the variant has their code.
    pub fn wrap(&mut self, source: &Source, variant: &mut impl PatchTarget) -> Result<()> {
        for entry in self.0.entry(source.content).or_insert_with(|| entries(source).unwrap_or_default()) {
            let mappings = variant.parts().1.iter().filter(|it| it.backing == Backing::Content(source.content));
            let code = mappings.filter(|it| it.allows(libc::PROT_EXEC) && it.is_fixed());
            for address in Vec::from_iter(code.filter_map(|it| it.address_of(entry.offset))) {
                wrap_at(address, entry, variant)?;
            }
        }
        Ok(())
    }
}

/// A function that cannot be wrapped is left as it is, and raises an alarm if its output differs.
fn wrap_at(address: u64, entry: &Entry, variant: &mut impl PatchTarget) -> Result<()> {
    let (_, layout, memory) = variant.parts();
    let code = memory.code(address, JUMP_WINDOW_BYTES.min(entry.size as usize));
    let Some(window) = jump_window(&code, address) else { return Ok(()) };
    if layout.at(window[0].near_branch_target()).is_some_and(|it| it.has_stubs) {
        return Ok(());
    }
    // Unlike the stub of a syscall, a wrapper may lie in the arena, since every variant has it.
    let wrapper = Wrapper { buffer: entry.buffer, number: nr::getrandom, tag: TAG };
    let Some(patch) = layout.room_near(address, PAGE).find_map(|place| wrapper.at(&window, place)) else {
        return Ok(());
    };
    if variant.map_stub_page(patch.stub.start)? { variant.apply(&patch) } else { Ok(()) }
}

/// Returns `None` if the file has no tables of symbols.
fn entries(source: &Source) -> Option<Vec<Entry>> {
    let cache = ReadCache::new(&source.file);
    let sections = elf::FileHeader64::<LE>::parse(&cache).ok()?.sections(LE, &cache).ok()?;
    let mut found = HashMap::new();
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let table = sections.symbols(LE, &cache, kind).ok()?;
        let names = sections.section(table.string_section()).and_then(|it| it.data(LE, &cache)).unwrap_or_default();
        for symbol in table.iter().filter(|it| it.st_type() == elf::STT_FUNC && it.is_definition(LE)) {
            let text = names.get(symbol.st_name(LE) as usize..)?;
            let is_named = |name: &str| text.starts_with(name.as_bytes()) && text.get(name.len()) == Some(&0);
            let Some(&(name, buffer)) = INTERFACES.iter().copied().flatten().find(|(name, _)| is_named(name)) else {
                continue;
            };
            let section = sections.section(object::SectionIndex(symbol.st_shndx(LE).into())).ok()?;
            let offset = symbol.st_value(LE).wrapping_sub(section.sh_addr(LE)).wrapping_add(section.sh_offset(LE));
            found.insert(name, Entry { offset, size: symbol.st_size(LE), buffer });
        }
    }
    let mut groups = INTERFACES.iter().map(|it| Vec::from_iter(it.iter().filter_map(|(name, _)| found.remove(name))));
    groups.find(|group| !group.is_empty())
}

/// If the leader's syscall is a wrapper's, the address and the bytes of its generator's output.
pub fn output(leader: &Leader, number: u32, args: &Args) -> Option<(u64, Vec<u8>)> {
    let is_in_wrapper = || leader.layout().at(leader.registers().ip()).is_some_and(|it| it.has_stubs);
    let is_wrappers = number == nr::getrandom && args[2] == u64::from(TAG) && is_in_wrapper();
    is_wrappers.then(|| (args[0], leader.memory().bytes(args[0], args[1])))
}
