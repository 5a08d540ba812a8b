//! OpenSSL 3's interface to providers, as in `provider(7)`. It is stable, and passes every function in a table, so this
//! needs neither OpenSSL's headers to build nor any one `libcrypto` to run.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

/// Something of OpenSSL's, or of another provider's, that is only passed on.
pub type Opaque = *mut c_void;

pub const OPERATION_RAND: c_int = 5;
pub const PARAM_INTEGER: c_uint = 1;
pub const PARAM_UTF8_PTR: c_uint = 6;

/// `OSSL_DISPATCH`. A table of them ends with the id 0.
#[repr(C)]
pub struct Entry(pub c_int, pub *const ());

/// `OSSL_ALGORITHM`. A list of them ends with null names.
#[repr(C)]
pub struct Algorithm {
    pub names: *const c_char,
    pub properties: *const c_char,
    pub functions: *const Entry,
    pub description: *const c_char,
}

/// `OSSL_PARAM`. A list of them ends with a null key.
#[repr(C)]
pub struct Param {
    pub key: *const c_char,
    pub kind: c_uint,
    pub data: *mut c_void,
    pub size: usize,
    pub returned: usize,
}

/// `OSSL_ITEM`.
#[repr(C)]
pub struct Item(pub c_uint, pub *const c_char);

impl Entry {
    pub const END: Self = Self(0, ptr::null());

    /// # Safety
    /// `table` must be a whole table.
    pub unsafe fn find(table: *const Self, id: c_int) -> Option<*const ()> {
        // SAFETY: the walk stops at the table's last entry.
        let entries = (0..).map(|index| unsafe { &*table.add(index) }).take_while(|entry| entry.0 != 0);
        entries.filter(|entry| entry.0 == id).map(|entry| entry.1).find(|function| !function.is_null())
    }
}

/// Declares a struct of typed functions, and how to find them in a table by their ids in `core_dispatch.h`.
macro_rules! functions {
    ($(#[$about:meta])* $name:ident { $($id:literal $function:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy)]
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        #[allow(dead_code)]
        impl $name {
            /// # Safety
            /// `table` must be a whole table of this kind.
            #[allow(clippy::missing_transmute_annotations)]
            pub unsafe fn find(table: *const Entry) -> Option<Self> {
                // SAFETY: in a table of this kind, an id fixes its function's type.
                unsafe { Some(Self { $($function: std::mem::transmute(Entry::find(table, $id)?),)* }) }
            }

            /// The table that offers these functions.
            pub const fn table(self) -> [Entry; [$($id),*].len() + 1] {
                [$(Entry($id, self.$function as *const ()),)* Entry::END]
            }
        }
    };
}

pub type Notice = unsafe extern "C" fn(Opaque, Opaque) -> c_int;

functions! {
    /// What OpenSSL offers a provider.
    Core {
        5 new_error(Opaque);
        7 set_error(Opaque, u32, *const c_char, Opaque);
        105 follow_providers(Opaque, Notice, Notice, Notice, Opaque) -> c_int;
        106 unfollow_providers(Opaque);
        107 provider_name(Opaque) -> *const c_char;
        108 provider_context(Opaque) -> Opaque;
        109 provider_functions(Opaque) -> *const Entry;
        110 hold_provider(Opaque, c_int) -> c_int;
        111 release_provider(Opaque, c_int) -> c_int;
    }
}

functions! {
    /// What every provider offers.
    Queries {
        1027 query(Opaque, c_int, *mut c_int) -> *const Algorithm;
    }
}

functions! {
    /// What this provider offers.
    Offers {
        1024 teardown(Opaque);
        1026 get_params(Opaque, *mut Param) -> c_int;
        1027 query(Opaque, c_int, *mut c_int) -> *const Algorithm;
        1029 reasons(Opaque) -> *const Item;
    }
}

functions! {
    /// A generator, as in `provider-rand(7)`.
    Rand {
        1 new(Opaque, Opaque, *const Entry) -> Opaque;
        2 free(Opaque);
        3 instantiate(Opaque, c_uint, c_int, *const u8, usize, Opaque) -> c_int;
        4 uninstantiate(Opaque) -> c_int;
        5 generate(Opaque, *mut u8, usize, c_uint, c_int, *const u8, usize) -> c_int;
        6 reseed(Opaque, c_int, *const u8, usize, *const u8, usize) -> c_int;
        8 enable_locking(Opaque) -> c_int;
        9 lock(Opaque) -> c_int;
        10 unlock(Opaque);
        12 gettable(Opaque, Opaque) -> Opaque;
        13 settable(Opaque, Opaque) -> Opaque;
        15 get_params(Opaque, Opaque) -> c_int;
        16 set_params(Opaque, Opaque) -> c_int;
        17 verify_zeroization(Opaque) -> c_int;
        18 get_seed(Opaque, Opaque, c_int, usize, usize, c_int, *const u8, usize) -> usize;
        19 clear_seed(Opaque, *mut u8, usize);
    }
}
