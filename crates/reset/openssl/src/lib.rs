//! An OpenSSL 3 provider whose one algorithm, `CORDON-DRBG`, is OpenSSL's own `CTR-DRBG`, reseeded after each reset.
#![allow(unsafe_code)]

mod abi;
mod generator;
mod provider;

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::abi::{Algorithm, Core, Entry, Item, Offers, Opaque, Param};
use crate::provider::{Provider, Reason};

/// # Safety
/// Only OpenSSL may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OSSL_provider_init(
    handle: Opaque,
    core: *const Entry,
    offers: *mut *const Entry,
    context: *mut Opaque,
) -> c_int {
    const OFFERS: &[Entry] = &Offers { teardown, get_params, query, reasons }.table();
    // The source is mapped now, before the program can enter a chroot or give up its rights.
    let state = cordon_reset::source().map_or_else(|error| error.to_string(), |it| format!("reads {}", it.display()));
    let state = CString::new(state).unwrap_or_default();
    // SAFETY: OpenSSL passes its table and two places to write to, and calls `teardown` before it forgets the provider.
    unsafe {
        let Some(core) = Core::find(core) else { return 0 };
        let provider = Box::into_raw(Box::new(Provider { handle, core, default: AtomicPtr::default(), state }));
        if (core.follow_providers)(handle, activated, deactivated, ignore, provider.cast()) == 0 {
            drop(Box::from_raw(provider));
            return 0;
        }
        offers.write(OFFERS.as_ptr());
        context.write(provider.cast());
    }
    1
}

unsafe extern "C" fn teardown(context: Opaque) {
    // SAFETY: this is the last call with that context.
    unsafe {
        let provider = Box::from_raw(context.cast::<Provider>());
        (provider.core.unfollow_providers)(provider.handle);
    }
}

unsafe extern "C" fn activated(other: Opaque, context: Opaque) -> c_int {
    // SAFETY: OpenSSL passes a provider's handle, and the context that it was given.
    let (provider, name) =
        unsafe { (Provider::of(context), CStr::from_ptr((Provider::of(context).core.provider_name)(other))) };
    if name == c"default" {
        provider.default.store(other, Ordering::Release);
    }
    1
}

unsafe extern "C" fn deactivated(other: Opaque, context: Opaque) -> c_int {
    // SAFETY: OpenSSL passes the context that it was given.
    let provider = unsafe { Provider::of(context) };
    let _ = provider.default.compare_exchange(other, null_mut(), Ordering::AcqRel, Ordering::Acquire);
    1
}

extern "C" fn ignore(_: Opaque, _: Opaque) -> c_int {
    1
}

unsafe extern "C" fn query(_: Opaque, operation: c_int, must_not_cache: *mut c_int) -> *const Algorithm {
    const GENERATORS: &[Algorithm] = &[
        Algorithm {
            names: c"CORDON-DRBG".as_ptr(),
            properties: c"provider=cordon".as_ptr(),
            functions: generator::FUNCTIONS.as_ptr(),
            description: c"CTR-DRBG, reseeded after each reset".as_ptr(),
        },
        Algorithm { names: null(), properties: null(), functions: null(), description: null() },
    ];
    // SAFETY: OpenSSL passes a place to write to.
    unsafe { must_not_cache.write(0) };
    if operation == abi::OPERATION_RAND { GENERATORS.as_ptr() } else { null() }
}

extern "C" fn reasons(_: Opaque) -> *const Item {
    const REASONS: &[Item] = &[
        Item(Reason::Unprotected as u32, c"resets cannot be detected; see openssl list -providers -verbose".as_ptr()),
        Item(Reason::NoBase as u32, c"the default provider must be active too".as_ptr()),
        Item(0, null()),
    ];
    REASONS.as_ptr()
}

unsafe extern "C" fn get_params(context: Opaque, params: *mut Param) -> c_int {
    // SAFETY: OpenSSL passes its context and a whole list, in which each `data` is null or has room for its kind.
    unsafe {
        let asked = (0..).map_while(|index| params.wrapping_add(index).as_mut().filter(|param| !param.key.is_null()));
        for param in asked.filter(|param| !param.data.is_null()) {
            let text = match (CStr::from_ptr(param.key).to_bytes(), param.kind) {
                (b"name", abi::PARAM_UTF8_PTR) => c"cordon reset provider",
                (b"version", abi::PARAM_UTF8_PTR) => c"1",
                (b"buildinfo", abi::PARAM_UTF8_PTR) => &Provider::of(context).state,
                (b"status", abi::PARAM_INTEGER) if param.size == size_of::<c_int>() => {
                    param.data.cast::<c_int>().write(cordon_reset::generation().is_ok().into());
                    param.returned = param.size;
                    continue;
                }
                _ => continue,
            };
            param.data.cast::<*const c_char>().write(text.as_ptr());
            param.returned = text.count_bytes();
        }
    }
    1
}
