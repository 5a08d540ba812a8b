//! Opens an export whose outer hash is in order. In place of replay, every send is answered with zeros.
#![no_main]

use cordon_base::{Diagnostic, Result};
use cordon_log::export::{EventSource, Item, Regenerate, SourceEvent, Unpacked};
use cordon_log::{Catalog, Store};

struct Zeros;

impl Regenerate for Zeros {
    fn replay(&self, source: &mut dyn EventSource, _: &Store) -> Result<()> {
        loop {
            match source.next_item()? {
                Item::Event(SourceEvent { send: Some(wanted), .. }) => source.sent(wanted.send, &[0; 4096])?,
                Item::Event(_) | Item::Header(_) => {}
                Item::Wait | Item::End => return Ok(()),
            }
        }
    }
}

/// The manifest of a compact export with one recording and one send, the table, and an event that makes that send.
fn before_steps(steps: &[u8]) -> Vec<u8> {
    let event = [0, 2, 0x12, 0];
    let length = event.len() + steps.len();
    let entry = [0x0a, 3, b'b', b'.', b'1', 0x18, length as u8 | 0x80, (length >> 7) as u8, 0x30, 0xff, 0xff, 0x7f];
    let manifest = [&[0x0a, entry.len() as u8][..], &entry, &[0x22, 4, 0x08, 1, 0x10, 127]].concat();
    [&[manifest.len() as u8][..], &manifest, &[0, 2, 127], &event].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("export");
    for inside in [input.to_vec(), [&before_steps(input), input].concat()] {
        std::fs::write(&path, cordon_fuzz::export(&inside)).unwrap();
        let outcome = Unpacked::open(&Catalog::in_state_directory(top.path()), &path, &Zeros).map(drop);
        assert!(!outcome.as_ref().is_err_and(Diagnostic::is_io), "{outcome:?}");
    }
});
