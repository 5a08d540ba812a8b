//! Reads a log, both as the fuzzer gives it and with its hashes put in order.
#![no_main]

use cordon_base::{Diagnostic, ErrorKind};
use cordon_log::Reader;

fn read(log: &[u8]) {
    let outcome =
        Reader::new(log, "log".as_ref()).and_then(|mut events| events.try_for_each(|it| it.map(|it| _ = it.weight())));
    assert!(
        matches!(outcome, Ok(()) | Err(Diagnostic { kind: ErrorKind::Unfaithful | ErrorKind::TooNew, .. })),
        "{outcome:?}"
    );
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(input);
    let segments = input.split(|byte| *byte == 0xfe).filter_map(|piece| piece.split_first_chunk());
    read(&cordon_fuzz::log(segments.map(|([events, flags], bytes)| (*events, *flags, bytes))));
});
