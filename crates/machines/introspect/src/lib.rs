//! A Linux guest, seen from beneath its kernel: with no agent and no symbol files, from its RAM alone.
//!
//! ```text
//!   RAM ──> VMCOREINFO ──> page tables ──> kallsyms ──> BTF     a Kernel: found once, and kept outside the guest
//!                                                        │
//!   a View of that kernel in some RAM ──> Objects ───────┴──> tasks, files, sockets, modules, patch sites, stacks
//! ```
//!
//! The RAM is hostile, and may be changing. Every walk has a bound of its own, and every read is paid for from its
//! view's allowance, so that bounds cannot multiply either.

mod btf;
mod error;
mod export;
mod kallsyms;
mod kernel;
mod linux;
mod object;
mod paging;
mod ram;
mod vmcoreinfo;
mod walks;

pub use self::btf::Btf;
pub use self::error::{Error, Result};
pub use self::export::write_dump;
pub use self::kallsyms::{Symbol, Symbols};
pub use self::kernel::Kernel;
pub use self::linux::{Area, Credentials, File, Module, Site, SiteKind, Task};
pub use self::object::View;
pub use self::paging::AddressSpace;
pub use self::ram::{Ram, RamFile};

pub const PAGE: u64 = 4096;

/// What is before the first zero. It comes from the guest: escape it to show it.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
