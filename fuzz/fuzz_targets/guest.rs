//! Walks everything in a real guest, whose memory lies where the fuzzer says. `GUEST_DUMP` names an alarm's dump.
#![no_main]

#[path = "../../tests/machine_guard/liar.rs"]
mod liar;

use std::sync::LazyLock;

use cordon_introspect::Kernel;

static GUEST: LazyLock<(Kernel, Vec<u8>)> = LazyLock::new(|| {
    let ram = liar::ram_of(std::env::var_os("GUEST_DUMP").expect("set GUEST_DUMP").as_ref());
    (Kernel::find(&ram).expect("a kernel"), ram)
});

libfuzzer_sys::fuzz_target!(|lies: Vec<(u16, u8, u64)>| {
    liar::walk(&GUEST.0, &GUEST.1, &lies);
});
