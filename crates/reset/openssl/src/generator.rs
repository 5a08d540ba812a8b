//! `CORDON-DRBG`: every call goes to a `CTR-DRBG`, and those that give bytes are sections.

use std::ffi::{c_int, c_uint};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use cordon_reset::{atomic, generation};

use crate::abi::{Entry, Opaque, Rand};
use crate::provider::{Base, Provider, Reason};

pub const FUNCTIONS: &[Entry] = &Rand {
    new,
    free,
    instantiate,
    uninstantiate,
    generate,
    reseed,
    enable_locking,
    lock,
    unlock,
    gettable,
    settable,
    get_params,
    set_params,
    verify_zeroization,
    get_seed,
    clear_seed,
}
.table();

struct Generator<'a> {
    provider: &'a Provider,
    base: Base,
    inner: Opaque,
    /// The generation in which `inner` was last reseeded.
    seeded_in: AtomicU64,
}

impl Generator<'_> {
    /// # Safety
    /// `context` must be one that `new` gave, before it is freed.
    unsafe fn of<'a>(context: Opaque) -> &'a Generator<'a> {
        // SAFETY: that is a leaked box.
        unsafe { &*context.cast() }
    }

    /// Whether `inner` now has entropy of this generation.
    fn refresh(&self) -> bool {
        let Ok(now) = generation() else { return false };
        if self.seeded_in.load(Ordering::Acquire) == now.0 {
            return true;
        }
        // Prediction resistance makes each generator up the chain reseed, and so reaches the kernel. The generation is
        // mixed in because the kernel may not yet have heard of the reset.
        let mixed = now.0.to_le_bytes();
        // SAFETY: `inner` belongs to these functions, and the length is the array's.
        let is_fresh = unsafe { (self.base.rand.reseed)(self.inner, 1, null(), 0, mixed.as_ptr(), mixed.len()) } != 0;
        if is_fresh {
            self.seeded_in.store(now.0, Ordering::Release);
        }
        is_fresh
    }
}

unsafe extern "C" fn new(provider: Opaque, parent: Opaque, parent_functions: *const Entry) -> Opaque {
    // SAFETY: OpenSSL passes the provider's context, which outlives its generators.
    let provider = unsafe { Provider::of(provider) };
    let ready =
        generation().or(Err(Reason::Unprotected)).and_then(|now| Ok((now, provider.base().ok_or(Reason::NoBase)?)));
    let Ok((now, base)) = ready.inspect_err(|&reason| provider.complain(reason)) else { return null_mut() };
    // SAFETY: the parent is passed on as it came, and the default provider is held until `free`.
    let inner = unsafe {
        let inner = (base.rand.new)(base.context, parent, parent_functions);
        if inner.is_null() {
            return null_mut();
        }
        (provider.core.hold_provider)(base.handle, 0);
        inner
    };
    // It counts as stale at first, since its first seed may come from a kernel that is.
    Box::into_raw(Box::new(Generator { provider, base, inner, seeded_in: AtomicU64::new(!now.0) })).cast()
}

unsafe extern "C" fn free(context: Opaque) {
    if context.is_null() {
        return;
    }
    // SAFETY: this is the last call with that context.
    unsafe {
        let generator = Box::from_raw(context.cast::<Generator>());
        (generator.base.rand.free)(generator.inner);
        (generator.provider.core.release_provider)(generator.base.handle, 0);
    }
}

unsafe extern "C" fn generate(
    context: Opaque,
    out: *mut u8,
    length: usize,
    strength: c_uint,
    resistance: c_int,
    extra: *const u8,
    extra_length: usize,
) -> c_int {
    // SAFETY: OpenSSL passes a generator's context.
    let it = unsafe { Generator::of(context) };
    // SAFETY: the arguments are passed on as they came.
    let draw = || unsafe { (it.base.rand.generate)(it.inner, out, length, strength, resistance, extra, extra_length) };
    let drawn = atomic(&mut (), |()| if it.refresh() { draw() } else { 0 });
    drawn.inspect_err(|_| it.provider.complain(Reason::Unprotected)).unwrap_or(0)
}

/// A child that is interrupted here will ask again, in its own section.
unsafe extern "C" fn get_seed(
    context: Opaque,
    out: Opaque,
    entropy: c_int,
    least: usize,
    most: usize,
    resistance: c_int,
    extra: *const u8,
    extra_length: usize,
) -> usize {
    // SAFETY: OpenSSL passes a generator's context, and the other arguments are passed on as they came.
    unsafe {
        let it = Generator::of(context);
        if !it.refresh() {
            return 0;
        }
        (it.base.rand.get_seed)(it.inner, out, entropy, least, most, resistance, extra, extra_length)
    }
}

macro_rules! forward {
    ($($function:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        unsafe extern "C" fn $function(context: Opaque, $($argument: $type),*) $(-> $result)? {
            // SAFETY: OpenSSL passes a generator's context, and the other arguments are passed on as they came.
            unsafe {
                let it = Generator::of(context);
                (it.base.rand.$function)(it.inner, $($argument),*)
            }
        }
    )*};
}

forward! {
    instantiate(strength: c_uint, resistance: c_int, personal: *const u8, length: usize, params: Opaque) -> c_int;
    uninstantiate() -> c_int;
    reseed(resistance: c_int, entropy: *const u8, length: usize, extra: *const u8, extra_length: usize) -> c_int;
    enable_locking() -> c_int;
    lock() -> c_int;
    unlock();
    get_params(params: Opaque) -> c_int;
    set_params(params: Opaque) -> c_int;
    verify_zeroization() -> c_int;
    clear_seed(seed: *mut u8, length: usize);
}

// These two are also asked of the algorithm, with no generator.

unsafe extern "C" fn gettable(_: Opaque, provider: Opaque) -> Opaque {
    // SAFETY: OpenSSL passes the provider's context.
    unsafe { Provider::of(provider).base().map_or(null_mut(), |base| (base.rand.gettable)(null_mut(), base.context)) }
}

unsafe extern "C" fn settable(_: Opaque, provider: Opaque) -> Opaque {
    // SAFETY: OpenSSL passes the provider's context.
    unsafe { Provider::of(provider).base().map_or(null_mut(), |base| (base.rand.settable)(null_mut(), base.context)) }
}
