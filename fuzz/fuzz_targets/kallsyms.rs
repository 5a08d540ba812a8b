//! Decodes a table of symbols.
#![no_main]

use cordon_introspect::Symbols;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8], &[u8], u64)| {
    let (names, tokens, offsets, base) = input;
    if let Ok(symbols) = Symbols::decode(names, tokens, offsets, base) {
        assert_eq!(symbols.iter().len(), offsets.len() / 4);
        assert!(symbols.iter().all(|it| symbols.before(it.address).is_some_and(|found| found.address == it.address)));
    }
});
