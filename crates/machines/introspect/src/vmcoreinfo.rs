//! The page of `KEY=VALUE` lines that the kernel keeps for whoever reads its memory after a crash.

use std::collections::HashMap;

use crate::{Error, PAGE, Ram, Result};

const FIRST_KEY: &[u8] = b"OSRELEASE=";
/// Where the kernel's image would begin if it were loaded at physical address 0.
const IMAGE_BASE: u64 = 0xffff_ffff_8000_0000;

pub struct VmcoreInfo {
    /// Its own physical address.
    pub address: u64,
    lines: HashMap<String, String>,
}

impl VmcoreInfo {
    /// Every page that begins as one does. Any program in the guest can make such a page.
    pub fn candidates(ram: &dyn Ram) -> impl Iterator<Item = Self> {
        let pages = ram.used().into_iter().flat_map(|range| range.step_by(PAGE as usize));
        pages.filter(|page| ram.holds(*page, FIRST_KEY)).filter_map(|address| {
            let mut page = [0; PAGE as usize];
            ram.read(address, &mut page)?;
            let text = crate::text(&page);
            let lines = text.lines().filter_map(|line| line.split_once('='));
            Some(Self { address, lines: lines.map(|(key, value)| (key.into(), value.into())).collect() })
        })
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        self.lines.get(key).map(String::as_str).ok_or_else(|| Error::Lacks(key.into()))
    }

    pub fn hexadecimal(&self, key: &str) -> Result<u64> {
        u64::from_str_radix(self.text(key)?, 16).map_err(|_| Error::Malformed("VMCOREINFO"))
    }

    pub fn symbol(&self, name: &str) -> Result<u64> {
        self.hexadecimal(&format!("SYMBOL({name})"))
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        self.text(&format!("NUMBER({name})"))?.parse().map_err(|_| Error::Malformed("VMCOREINFO"))
    }

    /// Returns the physical address of a symbol in the kernel's image.
    pub fn physical(&self, name: &str) -> Result<u64> {
        Ok(self.symbol(name)?.wrapping_sub(IMAGE_BASE).wrapping_add_signed(self.number("phys_base")?))
    }
}
