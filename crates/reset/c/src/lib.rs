//! The functions of `include/cordon_reset.h`, which says what each does and what its caller must ensure.
#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::{io, ptr};

use cordon_reset::{ATTEMPTS, Cell, Error, Seed, Watch, atomic_within, generation};

type Section = unsafe extern "C" fn(state: *mut c_void, argument: *mut c_void);
type Build = unsafe extern "C" fn(value: *mut c_void, seed: *const u8, argument: *mut c_void);
type Builder = Box<dyn Fn(&Seed) -> Secret>;

fn status(result: Result<c_int, Error>) -> c_int {
    result.unwrap_or_else(|error| -match error {
        Error::NoSource => libc::ENODEV,
        Error::Unusable(_, cause) | Error::System(cause) => cause.raw_os_error().unwrap_or(libc::ENODEV),
        Error::TooManyResets => libc::EAGAIN,
        _ => libc::EIO,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cordon_reset_generation(out: Option<&mut MaybeUninit<u64>>) -> c_int {
    let Some(out) = out else { return -libc::EINVAL };
    status(generation().map(|now| out.write(now.0)).map(|_| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn cordon_reset_seed(out: Option<&mut MaybeUninit<Seed>>) -> c_int {
    let Some(out) = out else { return -libc::EINVAL };
    status(generation().and_then(|now| now.seed()).map(|seed| out.write(seed)).map(|_| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn cordon_reset_watch() -> c_int {
    status(Watch::new().map(|watch| OwnedFd::from(watch).into_raw_fd()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cordon_reset_atomic(
    section: Option<Section>,
    state: *mut c_void,
    size: usize,
    argument: *mut c_void,
    attempts: c_uint,
) -> c_int {
    let Some(section) = section.filter(|_| size == 0 || !state.is_null()) else { return -libc::EINVAL };
    let attempts = if attempts == 0 { ATTEMPTS } else { attempts };
    let run = |saved: &mut [MaybeUninit<u8>]| {
        let saved = saved[..size].as_mut_ptr().cast::<c_void>();
        let mut has_run = false;
        // SAFETY: the caller vouches for `size` bytes at `state`, and `saved` is as many others.
        let copy = |from: *mut c_void, to: *mut c_void| unsafe { ptr::copy_nonoverlapping(from, to, size) };
        copy(state, saved);
        let outcome = atomic_within(attempts, &mut (), |()| {
            if std::mem::replace(&mut has_run, true) {
                copy(saved, state);
            }
            // SAFETY: the caller vouches for its function.
            unsafe { section(state, argument) }
        });
        if outcome.is_err() {
            copy(saved, state);
        }
        // SAFETY: as for `copy`. The state may hold secrets.
        unsafe { libc::explicit_bzero(saved, size) };
        outcome.map(|()| 0)
    };
    const ON_STACK: usize = 512;
    status(match size {
        ..=ON_STACK => run(&mut [MaybeUninit::uninit(); ON_STACK]),
        _ => reserve(size).and_then(|mut room| run(room.spare_capacity_mut())),
    })
}

fn reserve<T>(count: usize) -> Result<Vec<T>, Error> {
    let mut room = Vec::new();
    room.try_reserve_exact(count).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
    Ok(room)
}

/// A cell's value: aligned for any type, and wiped when it is dropped. Empty if there was no memory for it.
pub struct Secret(Vec<u128>);

impl Drop for Secret {
    fn drop(&mut self) {
        // SAFETY: those are the vector's own bytes.
        unsafe { libc::explicit_bzero(self.0.as_mut_ptr().cast(), size_of_val(&*self.0)) };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cordon_reset_cell_new(
    size: usize,
    build: Option<Build>,
    argument: *mut c_void,
) -> Option<Box<Cell<Secret, Builder>>> {
    let build = build.filter(|_| size > 0)?;
    let words = size.div_ceil(size_of::<u128>());
    Some(Box::new(Cell::new(Box::new(move |seed: &Seed| {
        let Ok(mut value) = reserve(words) else { return Secret(Vec::new()) };
        value.resize(words, 0);
        // SAFETY: the caller vouches for its function, and the value has the size that it asked for.
        unsafe { build(value.as_mut_ptr().cast(), seed.as_ptr(), argument) };
        Secret(value)
    }))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cordon_reset_cell_with(
    cell: Option<&Cell<Secret, Builder>>,
    section: Option<Section>,
    argument: *mut c_void,
) -> c_int {
    let Some((cell, section)) = cell.zip(section) else { return -libc::EINVAL };
    status(cell.with(|Secret(value)| {
        if value.is_empty() {
            return -libc::ENOMEM;
        }
        // SAFETY: the caller vouches for its function, and the cell's lock is held.
        unsafe { section(value.as_mut_ptr().cast(), argument) };
        0
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn cordon_reset_cell_free(cell: Option<Box<Cell<Secret, Builder>>>) {
    drop(cell);
}
