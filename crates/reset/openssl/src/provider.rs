//! The state of one loading of the provider.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::abi::{self, Core, Opaque, Queries, Rand};

pub struct Provider {
    pub handle: Opaque,
    pub core: Core,
    /// OpenSSL's default provider, while it is active.
    pub default: AtomicPtr<std::ffi::c_void>,
    /// What `openssl list -providers -verbose` shows.
    pub state: CString,
}

/// The generator that does the work, and the provider that it belongs to.
pub struct Base {
    pub handle: Opaque,
    pub context: Opaque,
    pub rand: Rand,
}

#[derive(Clone, Copy)]
pub enum Reason {
    Unprotected = 1,
    NoBase,
}

impl Provider {
    /// # Safety
    /// `context` must be the one that `OSSL_provider_init` gave, before its teardown.
    pub unsafe fn of<'a>(context: Opaque) -> &'a Self {
        // SAFETY: that is a leaked box.
        unsafe { &*context.cast() }
    }

    pub fn base(&self) -> Option<Base> {
        let handle = Some(self.default.load(Ordering::Acquire)).filter(|handle| !handle.is_null())?;
        // SAFETY: the handle is an active provider's, whose tables and lists are whole and hold C strings.
        unsafe {
            let context = (self.core.provider_context)(handle);
            let list =
                (Queries::find((self.core.provider_functions)(handle))?.query)(context, abi::OPERATION_RAND, &mut 0);
            let mut algorithms =
                (0..).map_while(|index| list.wrapping_add(index).as_ref().filter(|it| !it.names.is_null()));
            let found = algorithms.find(|algorithm| CStr::from_ptr(algorithm.names) == c"CTR-DRBG")?;
            Some(Base { handle, context, rand: Rand::find(found.functions)? })
        }
    }

    /// Puts `reason` on OpenSSL's queue of errors.
    pub fn complain(&self, reason: Reason) {
        // SAFETY: the handle is this provider's. With no format, the list of arguments is not read.
        unsafe {
            (self.core.new_error)(self.handle);
            (self.core.set_error)(self.handle, reason as u32, null(), null_mut());
        }
    }
}
