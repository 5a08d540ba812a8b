//! Parses BTF, both as the fuzzer gives it and as the types behind a sound header, and asks about each type.
#![no_main]

use cordon_introspect::Btf;

const STRINGS: &[u8] = b"\0a\0b\0";

fn read(bytes: &[u8]) {
    let Ok(btf) = Btf::parse(bytes) else { return };
    for id in (0..64).chain(btf.record("a")) {
        let _ = (btf.size(id), btf.field(id, "b"));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(input);
    let length = input.len() as u32;
    let header = [0x0001_eb9f, 24, 0, length, length, STRINGS.len() as u32].map(u32::to_le_bytes);
    read(&[header.as_flattened(), input, STRINGS].concat());
});
