//! What the kernel writes as a task leaves its address space: it marks the robust locks that the task holds, and clears
//! its id.

use cordon_abi::{Args, nr};
use cordon_tracee::Memory;

use crate::layout::Layout;

const MOST_LOCKS: usize = 2048;
const OWNER: u32 = 0x3fff_ffff;
const OWNER_DIED: u32 = 1 << 30;
const WAITERS: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default)]
pub struct ExitWrites {
    clear_tid: u64,
    robust_list: u64,
}

impl ExitWrites {
    /// For a new task, given the flags and the `child_tid` of the `clone` that made it.
    pub fn of_child(flags: u64, child_tid: u64) -> Self {
        let clears = flags as i32 & libc::CLONE_CHILD_CLEARTID != 0;
        Self { clear_tid: if clears { child_tid } else { 0 }, robust_list: 0 }
    }

    /// Takes note of a syscall of the task's that succeeded.
    pub fn follow(&mut self, number: u32, args: &Args) {
        match number {
            nr::set_tid_address => self.clear_tid = args[0],
            nr::set_robust_list => self.robust_list = args[0],
            _ => {}
        }
    }

    /// Each address and word that the kernel writes for the task `id`. It does not clear the id of a space's last task.
    pub fn writes(&self, id: u32, is_last: bool, layout: &Layout, memory: &Memory) -> Vec<(u64, u32)> {
        let head = self.robust_list;
        // The lowest bit of a link says what kind of lock it leads to.
        let link = |at: u64| memory.word(at).map(|next| next & !1).filter(|next| *next != head && *next != 0);
        let listed = std::iter::successors(link(head), |entry| link(*entry)).take(MOST_LOCKS);
        let offset = memory.word(head.wrapping_add(8)).unwrap_or(0);
        let locks = listed.chain(link(head.wrapping_add(16))).map(|entry| entry.wrapping_add(offset));
        let marked = locks.filter_map(|lock| {
            let word = u32::from_le_bytes(memory.bytes(lock, 4).try_into().ok()?);
            (word & OWNER == id).then_some((lock, word & WAITERS | OWNER_DIED))
        });
        let clears = !is_last && layout.at(self.clear_tid).is_some_and(|mapping| mapping.allows(libc::PROT_WRITE));
        marked.chain(clears.then_some((self.clear_tid, 0))).collect()
    }
}
