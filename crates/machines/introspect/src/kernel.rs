//! Finding the kernel, and what is kept of it.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;

use crate::vmcoreinfo::VmcoreInfo;
use crate::{AddressSpace, Btf, Error, Ram, Result, Symbols};

/// How many pages that look right are worth decoding the symbols of.
const MAX_CANDIDATES: usize = 8;

/// What never changes while a kernel runs. It is a copy, so a guest that is taken over later cannot mislead its reader
/// about names and types.
pub struct Kernel {
    pub release: String,
    pub symbols: Symbols,
    pub(crate) btf: Btf,
    /// How far KASLR has moved it.
    pub(crate) slide: u64,
    root: u64,
    has_five_levels: bool,
    /// Few of its symbols are ever asked for by name.
    addresses: Mutex<HashMap<&'static str, Option<u64>>>,
}

impl Kernel {
    pub fn find(ram: &dyn Ram) -> Result<Self> {
        let candidates = VmcoreInfo::candidates(ram).filter_map(|info| Some((own_tables(&info, ram).ok()?, info)));
        let (mut found, mut failure) = (None, Error::NoKernel);
        for (tables, info) in candidates.take(MAX_CANDIDATES) {
            match Self::read(&info, ram, tables) {
                Ok(Some(_)) if found.is_some() => return Err(Error::TwoKernels),
                Ok(kernel) => found = found.or(kernel),
                Err(error) => failure = error,
            }
        }
        found.ok_or(failure)
    }

    /// `None` if the page is only a copy of the kernel's.
    fn read(info: &VmcoreInfo, ram: &dyn Ram, (root, has_five_levels): (u64, bool)) -> Result<Option<Self>> {
        let space = AddressSpace::new(ram, root, has_five_levels);
        let symbols = Symbols::read(info, &space)?;
        let address = |name| search(&symbols, name).ok_or_else(|| Error::Lacks(name.into()));
        if space.translate(space.word(address("vmcoreinfo_data")?)?) != Ok(info.address) {
            return Ok(None);
        }
        let btf = Btf::parse(&space.bytes(address("__start_BTF")?..address("__stop_BTF")?)?)?;
        let (release, slide) = (info.text("OSRELEASE")?.into(), info.hexadecimal("KERNELOFFSET")?);
        Ok(Some(Self { release, symbols, btf, slide, root, has_five_levels, addresses: Mutex::default() }))
    }

    /// Returns the kernel's own address space in `ram`.
    pub(crate) fn space<'a>(&self, ram: &'a dyn Ram) -> AddressSpace<'a> {
        AddressSpace::new(ram, self.root, self.has_five_levels)
    }

    pub fn address(&self, name: &'static str) -> Result<u64> {
        let mut known = self.addresses.lock();
        known.entry(name).or_insert_with(|| search(&self.symbols, name)).ok_or_else(|| Error::Lacks(name.into()))
    }

    /// Returns the addresses from a symbol up to the next.
    pub fn extent(&self, name: &'static str) -> Result<Range<u64>> {
        let start = self.address(name)?;
        Ok(start..self.symbols.iter().map(|symbol| symbol.address).find(|next| *next > start).unwrap_or(start))
    }

    pub fn text(&self) -> Result<Range<u64>> {
        Ok(self.address("_stext")?..self.address("_etext")?)
    }
}

fn search(symbols: &Symbols, name: &str) -> Option<u64> {
    symbols.iter().find(|symbol| &*symbol.name == name).map(|symbol| symbol.address)
}

/// The page tables that `info` names, if they map themselves where it says.
fn own_tables(info: &VmcoreInfo, ram: &dyn Ram) -> Result<(u64, bool)> {
    let (root, has_five_levels) = (info.physical("init_top_pgt")?, info.number("pgtable_l5_enabled") == Ok(1));
    let found = AddressSpace::new(ram, root, has_five_levels).translate(info.symbol("init_top_pgt")?)?;
    if found == root { Ok((root, has_five_levels)) } else { Err(Error::NoKernel) }
}
