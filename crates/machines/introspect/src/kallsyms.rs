//! The kernel's table of its own symbols.

use crate::vmcoreinfo::VmcoreInfo;
use crate::{AddressSpace, Error, Result};

const MAX_SYMBOLS: u32 = 1 << 20;
/// `KSYM_NAME_LEN`.
pub const LONGEST_NAME: usize = 512;
const MALFORMED: Error = Error::Malformed("kallsyms");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    /// The letter that `nm` would show.
    pub kind: u8,
    pub name: Box<str>,
}

impl Symbol {
    pub fn is_code(&self) -> bool {
        b"tTwW".contains(&self.kind)
    }
}

/// A table of symbols, in order of address.
#[derive(Clone, Debug, Default)]
pub struct Symbols(Vec<Symbol>);

impl Symbols {
    pub fn new(mut symbols: Vec<Symbol>) -> Self {
        symbols.sort_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    pub(crate) fn read(info: &VmcoreInfo, space: &AddressSpace) -> Result<Self> {
        let count = u32::from_le_bytes(space.array(info.symbol("kallsyms_num_syms")?)?);
        let table = |name, length: u64| info.symbol(name).and_then(|at| space.bytes(at..at.saturating_add(length)));
        let (names, tokens) = (info.symbol("kallsyms_names")?, info.symbol("kallsyms_token_table")?);
        let index = info.symbol("kallsyms_token_index")?;
        if count > MAX_SYMBOLS {
            return Err(MALFORMED);
        }
        // In every kernel the names come before the tokens, and those before their index.
        let (names, tokens) = (space.bytes(names..tokens)?, space.bytes(tokens..index)?);
        let offsets = table("kallsyms_offsets", 4 * u64::from(count))?;
        Self::decode(&names, &tokens, &offsets, space.word(info.symbol("kallsyms_relative_base")?)?)
    }

    /// Each name is a length and that many numbers of tokens. The first letter that they spell is the symbol's kind.
    pub fn decode(mut names: &[u8], tokens: &[u8], offsets: &[u8], base: u64) -> Result<Self> {
        let tokens = Vec::from_iter(tokens.split(|byte| *byte == 0).take(256));
        let offsets = Vec::from_iter(offsets.as_chunks().0.iter().copied().map(i32::from_le_bytes));
        // Until 6.15, those that are not negative are per-CPU, and absolute.
        let has_absolute = offsets.iter().any(|offset| *offset < 0);
        let mut spelt = Vec::new();
        let symbol = |offset: i32| {
            let (length, rest) = match names {
                [low @ 0x80..=0xff, high, rest @ ..] => (usize::from(low & 0x7f) | usize::from(*high) << 7, rest),
                [length, rest @ ..] => (usize::from(*length), rest),
                [] => return None,
            };
            let codes;
            (codes, names) = rest.split_at_checked(length)?;
            spelt.clear();
            for code in codes {
                spelt.extend_from_slice(
                    tokens.get(usize::from(*code)).filter(|it| spelt.len() + it.len() <= LONGEST_NAME)?,
                );
            }
            let address = match offset {
                ..0 => base.wrapping_add(!offset as u64),
                _ if has_absolute => offset as u64,
                _ => base.wrapping_add(offset as u64),
            };
            let (kind, name) = spelt.split_first()?;
            Some(Symbol { address, kind: *kind, name: str::from_utf8(name).ok()?.into() })
        };
        offsets.into_iter().map(symbol).collect::<Option<_>>().map(Self::new).ok_or(MALFORMED)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Symbol> {
        self.0.iter()
    }

    /// The last symbol that is not after `address`.
    pub fn before(&self, address: u64) -> Option<&Symbol> {
        self.0[..self.0.partition_point(|symbol| symbol.address <= address)].last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_spelt_from_tokens_and_addresses_are_of_two_kinds() {
        let offsets = [64i32, -1, -17].map(i32::to_le_bytes).concat();
        let decode = |names: &[u8]| Symbols::decode(names, b"A\0T\0do_\0exit\0", &offsets, 0x1000);
        let symbols = decode(&[2, 0, 3, 2, 1, 2, 0x83, 0, 1, 2, 3]).unwrap();
        let listed = Vec::from_iter(symbols.iter().map(|it| (it.address, it.kind, &*it.name)));
        assert_eq!(listed, [(64, b'A', "exit"), (0x1000, b'T', "do_"), (0x1010, b'T', "do_exit")]);
        assert_eq!(symbols.before(0x100f).unwrap().address, 0x1000);
        assert_eq!(decode(&[2, 0, 3, 2, 1, 2, 9, 1]).unwrap_err(), MALFORMED);
    }
}
