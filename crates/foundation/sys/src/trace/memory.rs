//! Another process's memory: copying it, and finding the pages that it has written.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{iovec, pid_t};

use crate::check;

/// Copies from `address` up to the first page that cannot be read, and returns how many bytes came.
pub fn read(tid: pid_t, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes at most `into.len()` bytes of this process.
    check(unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) } as _)
}

/// Copies `ranges`, end to end, up to the first page that cannot be read, and returns how many bytes came.
pub fn gather(tid: pid_t, ranges: &[Range<u64>], into: &mut [u8]) -> io::Result<usize> {
    let local = iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = |it: &Range<u64>| iovec { iov_base: it.start as *mut _, iov_len: (it.end - it.start) as usize };
    let remote = Vec::from_iter(ranges.iter().map(remote));
    // SAFETY: the kernel writes at most `into.len()` bytes of this process.
    check(unsafe { libc::process_vm_readv(tid, &local, 1, remote.as_ptr(), remote.len() as _, 0) } as _)
}

/// Copies to `address` up to the first page that cannot be written, and returns how many bytes went.
pub fn write(tid: pid_t, address: u64, bytes: &[u8]) -> io::Result<usize> {
    let local = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel only reads this process, and `tid` is a tracee, which this process never is to itself.
    check(unsafe { libc::process_vm_writev(tid, &local, 1, &remote, 1, 0) } as _)
}

/// Makes a new userfaultfd resolve write faults by itself, and only mark the page. Needs Linux 6.7.
pub fn mark_writes_with(userfaultfd: BorrowedFd) -> io::Result<()> {
    const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
    const WP_ASYNC: u64 = 1 << 15;
    let mut api: [u64; 3] = [0xaa, WP_ASYNC, 0];
    // SAFETY: the request's number encodes the size of `api`.
    check(unsafe { libc::ioctl(userfaultfd.as_raw_fd(), UFFDIO_API, &mut api) }.into()).map(drop)
}

/// Has the writes to `range` marked.
pub fn mark_writes_in(userfaultfd: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
    const MODE_WP: u64 = 2;
    let mut register: [u64; 4] = [range.start, range.end - range.start, MODE_WP, 0];
    // SAFETY: the request's number encodes the size of `register`.
    check(unsafe { libc::ioctl(userfaultfd.as_raw_fd(), UFFDIO_REGISTER, &mut register) }.into()).map(drop)
}

/// Marks the pages of a range in which writes are marked.
pub fn mark(userfaultfd: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    const UFFDIO_WRITEPROTECT: libc::Ioctl = 0xc018_aa06;
    let mut unprotect: [u64; 3] = [range.start, range.end - range.start, 0];
    // SAFETY: the request's number encodes the size of `unprotect`.
    check(unsafe { libc::ioctl(userfaultfd.as_raw_fd(), UFFDIO_WRITEPROTECT, &mut unprotect) }.into()).map(drop)
}

/// What to do about marked pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// Clear their marks. Mappings in which writes are not marked are passed over.
    Take,
    /// The same, and has pages that are not in use count as clear too, which takes page tables for all of them. Only
    /// private pages are returned.
    Fence,
    /// Leave them marked, and count any page that has not been cleared or fenced. This is several times the quickest.
    Glance,
    /// Leave them marked. Where writes are not marked, every page in use counts.
    Peek,
    /// The same, without pages that still are a file's. This costs more for each page.
    PeekPrivate,
    /// As `Peek` and `PeekPrivate`, but every page in use counts, marked or not.
    All,
    AllPrivate,
    /// Instead, the pages that count as clean although writes to them are not marked.
    Stale,
}

/// The marked pages in `range`, of the process whose `pagemap` file this is. Needs Linux 6.7.
pub fn marked(pagemap: BorrowedFd, mut range: Range<u64>, sweep: Sweep) -> io::Result<Vec<Range<u64>>> {
    const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610;
    const WP_MATCHING: u64 = 1;
    const MARKS_WRITES: u64 = 1 << 0;
    const WRITTEN: u64 = 1 << 1;
    const FILE: u64 = 1 << 2;
    const PRESENT_OR_SWAPPED: u64 = 1 << 3 | 1 << 4;

    #[repr(C)]
    #[derive(Default)]
    struct Scan {
        size: u64,
        flags: u64,
        start: u64,
        end: u64,
        walk_end: u64,
        vec: u64,
        vec_len: u64,
        max_pages: u64,
        category_inverted: u64,
        category_mask: u64,
        category_anyof_mask: u64,
        return_mask: u64,
    }

    let (wanted, unwanted) = match sweep {
        Sweep::Take | Sweep::Fence | Sweep::Glance | Sweep::Peek => (WRITTEN, 0),
        Sweep::PeekPrivate => (WRITTEN, FILE),
        Sweep::All => (0, 0),
        Sweep::AllPrivate => (0, FILE),
        Sweep::Stale => (0, WRITTEN | MARKS_WRITES),
    };
    let is_choosy = !matches!(sweep, Sweep::Fence | Sweep::Glance);
    let told = if sweep == Sweep::Fence { PRESENT_OR_SWAPPED | FILE } else { 0 };
    let is_kept = |kind: u64| sweep != Sweep::Fence || kind & PRESENT_OR_SWAPPED != 0 && kind & FILE == 0;
    let mut marked = Vec::new();
    let mut found = [[0u64; 3]; 512];
    while !range.is_empty() {
        let mut scan = Scan {
            size: size_of::<Scan>() as u64,
            flags: if matches!(sweep, Sweep::Take | Sweep::Fence) { WP_MATCHING } else { 0 },
            start: range.start,
            end: range.end,
            vec: found.as_mut_ptr() as u64,
            vec_len: found.len() as u64,
            category_inverted: unwanted,
            category_mask: wanted | unwanted,
            // Otherwise pages that were never touched count as written, and get page tables.
            category_anyof_mask: if is_choosy { PRESENT_OR_SWAPPED } else { 0 },
            return_mask: wanted | told,
            ..Scan::default()
        };
        // SAFETY: the request's number encodes the size of `scan`, and the kernel writes `vec_len` regions at most.
        let count = check(unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN, &mut scan) }.into())?;
        marked.extend(found[..count].iter().filter(|[.., kind]| is_kept(*kind)).map(|[start, end, _]| *start..*end));
        range.start = scan.walk_end;
    }
    Ok(marked)
}

/// Fails if this kernel cannot mark writes for an ordinary user.
pub fn check_marking() -> io::Result<()> {
    const USER_MODE_ONLY: i32 = 1;
    // SAFETY: takes no pointer, and returns a new descriptor.
    let userfaultfd = unsafe {
        OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY | libc::O_CLOEXEC))? as i32)
    };
    mark_writes_with(userfaultfd.as_fd())
}
