//! Loadable modules.

use std::ops::Range;

use crate::kallsyms::LONGEST_NAME;
use crate::object::Object;
use crate::{Error, Result, Symbol, Symbols, View};

const LIVE: u64 = 0;
/// The places in `module.mem` of the code that stays, and of that which is freed once the module is live.
const TEXT: u64 = 0;
const INIT_TEXT: u64 = 4;
/// `TAINT_FORCED_MODULE`, `TAINT_OOT_MODULE` and `TAINT_UNSIGNED_MODULE`.
const FOREIGN: u64 = 1 << 1 | 1 << 12 | 1 << 13;

#[derive(Clone, Copy)]
pub struct Module<'a>(pub(super) Object<'a>);

impl View<'_> {
    /// Returns the modules on the list that `lsmod` shows.
    pub fn modules(&self) -> Result<Vec<Module<'_>>> {
        Ok(self.variable("list_head", "modules")?.list("module", "list")?.into_iter().map(Module).collect())
    }

    /// Those in the tree by which the kernel looks up addresses, and those in sysfs. Most come several times.
    pub fn modules_by_other_ways(&self) -> Result<Vec<Module<'_>>> {
        let mut modules = Vec::new();
        for node in self.variable("mod_tree_root", "mod_tree")?.at("root.tree")?.index(0)?.tree()? {
            modules.extend(node.container("mod_tree_node", "node")?.follow("mod")?);
        }
        let in_sysfs = self.object("kset", self.space.word(self.kernel.address("module_kset")?)?)?;
        for entry in in_sysfs.at("list")?.list("module_kobject", "kobj.entry")? {
            modules.extend(entry.follow("mod")?);
        }
        Ok(modules.into_iter().map(Module).collect())
    }

    /// Whether the kernel is in the middle of adding or removing a module, so that its lists may disagree.
    pub fn is_changing_modules(&self) -> Result<bool> {
        Ok(self.variable("mutex", "module_mutex")?.number("owner")? != 0)
    }

    /// Whether a module that was not built with this kernel has ever been loaded.
    pub fn has_had_foreign_module(&self) -> Result<bool> {
        Ok(self.space.word(self.kernel.address("tainted_mask")?)? & FOREIGN != 0)
    }
}

impl Module<'_> {
    /// Returns the address of its `struct module`.
    pub fn address(self) -> u64 {
        self.0.address
    }

    pub fn name(self) -> Result<String> {
        self.0.text("name")
    }

    /// Returns whether it has finished loading, and is not yet being unloaded.
    pub fn is_live(self) -> Result<bool> {
        Ok(self.0.number("state")? == LIVE)
    }

    /// Tells one loading from another at the same address: the number of its folder in sysfs, or 0 while it has none.
    pub fn serial(self) -> Result<u64> {
        self.0.follow("mkobj.kobj.sd")?.map_or(Ok(0), |folder| folder.number("id"))
    }

    pub fn text(self) -> Result<Range<u64>> {
        self.code(TEXT, "core_layout")
    }

    /// Its text or, while it starts, the code that it starts with: whichever has `address`.
    pub fn code_around(self, address: u64) -> Result<Option<Range<u64>>> {
        Ok([self.text()?, self.code(INIT_TEXT, "init_layout")?].into_iter().find(|code| code.contains(&address)))
    }

    /// Before 6.4 a module had two layouts, each beginning with its code.
    fn code(self, place: u64, layout: &str) -> Result<Range<u64>> {
        let (start, size) = match self.0.at(layout) {
            Ok(layout) => (layout.number("base")?, layout.number("text_size")?),
            Err(_) => self.0.at("mem")?.index(place).and_then(|it| Ok((it.number("base")?, it.number("size")?)))?,
        };
        Ok(start..start.checked_add(size).ok_or(Error::Malformed("a module"))?)
    }

    pub fn symbols(self) -> Result<Symbols> {
        let (view, table) = (self.0.view, self.0.at("kallsyms")?);
        let (names, kinds) = (table.number("strtab")?, table.number("typetab")?);
        let entries = view.table::<16>(table.number("symtab")?, table.number("num_symtab")?, 24)?;
        let symbol = |(index, (_, entry)): (u64, (_, [u8; 16]))| {
            // An `Elf64_Sym` begins with its name's offset, four more bytes, and its value.
            let entry = u128::from_le_bytes(entry);
            let name = view.space.text(names.wrapping_add((entry as u32).into()), LONGEST_NAME)?.into();
            Ok(Symbol {
                address: (entry >> 64) as u64,
                kind: view.space.array::<1>(kinds.wrapping_add(index))?[0],
                name,
            })
        };
        let mut symbols: Vec<Symbol> = (0..).zip(entries).map(symbol).collect::<Result<_>>()?;
        symbols.retain(|symbol| !symbol.name.is_empty() && !b"Ua?".contains(&symbol.kind));
        Ok(Symbols::new(symbols))
    }
}
