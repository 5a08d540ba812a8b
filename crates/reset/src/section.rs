//! Sections that a reset cannot split.

use crate::Error;
use crate::source::Source;

/// How often [`atomic`] and [`Cell::with`](crate::Cell::with) try. Only one reset after another can use these up.
pub const ATTEMPTS: u32 = 16;

/// Runs `section` so that no reset falls within it: if one does, `state` is put back and it runs again.
///
/// Nothing else is undone, so the section must send nothing. It must draw its one-time values itself, from a
/// [`Cell`](crate::Cell) or a [seed](crate::Generation::seed): a generator in `state` would be put back, and repeat.
/// Sections may nest, and run on any number of threads.
///
/// ```no_run
/// # fn sign(_: u64, _: &cordon_reset::Seed) {}
/// let mut serial = 0;
/// let signature = cordon_reset::atomic(&mut serial, |serial| {
///     *serial += 1;
///     cordon_reset::generation()?.seed().map(|seed| sign(*serial, &seed))
/// })??;
/// # Ok::<(), cordon_reset::Error>(())
/// ```
#[inline]
pub fn atomic<S: Clone, T>(state: &mut S, section: impl FnMut(&mut S) -> T) -> Result<T, Error> {
    atomic_within(ATTEMPTS, state, section)
}

/// As [`atomic`], but gives up after `attempts` runs. On any error, `state` is as it was.
#[inline]
pub fn atomic_within<S: Clone, T>(
    attempts: u32,
    state: &mut S,
    mut section: impl FnMut(&mut S) -> T,
) -> Result<T, Error> {
    let source = Source::get()?;
    let saved = state.clone();
    for _ in 0..attempts {
        let began = source.generation()?;
        let result = section(state);
        let ended = source.generation();
        if ended.as_ref().is_ok_and(|ended| *ended == began) {
            return Ok(result);
        }
        state.clone_from(&saved);
        ended?;
    }
    Err(Error::TooManyResets)
}
