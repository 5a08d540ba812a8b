//! Exports that are made by hand, with the outer hash in order.

use std::io::Write;

use cordon_base::{Diagnostic, ErrorKind, Result};
use proptest::prelude::*;

use super::envelope::Envelope;
use super::manifest::{Compact, Entry, Manifest, write_number};
use super::{EventSource, Item, Regenerate, Unpacked};
use crate::tests::{log_of, seeded};
use crate::{Catalog, Store};

/// Reads its events and sends nothing.
struct Mute;

impl Regenerate for Mute {
    fn replay(&self, source: &mut dyn EventSource, _: &Store) -> Result<()> {
        while !matches!(source.next_item()?, Item::Wait | Item::End) {}
        Ok(())
    }
}

/// Opens an export, and checks that nothing is left of it afterwards.
fn open(manifest: &Manifest, rest: &[u8]) -> Result<()> {
    let top = tempfile::tempdir().unwrap();
    let (catalog, path) = (Catalog::in_state_directory(top.path()), top.path().join("export"));
    let mut bytes = Vec::new();
    let mut envelope = Envelope::new(&mut bytes, &path)?;
    let write = |output: &mut dyn Write| manifest.write(output).and_then(|()| output.write_all(rest));
    envelope.frame(1, |output| write(output).map_err(super::manifest::garbled))?;
    envelope.seal(0)?;
    std::fs::write(&path, bytes).unwrap();
    let outcome = Unpacked::open(&catalog, &path, &Mute).map(drop);
    assert_eq!(crate::directory::list(&catalog.scratch_directory())?.first(), None);
    outcome
}

fn plain() -> (Manifest, Vec<u8>) {
    let log = log_of([]);
    let mut reader = crate::Reader::new(&log[..], "log".as_ref()).unwrap();
    assert!(reader.next().is_none());
    let entry = Entry {
        name: "b.1".into(),
        head: reader.head().0.into(),
        bytes: log.len() as u64,
        restored_bytes: 6,
        ..Entry::default()
    };
    (Manifest { recordings: vec![entry], ..Manifest::default() }, log)
}

#[test]
fn lies_and_bombs_are_refused() {
    type Change = fn(&mut Manifest, &mut Vec<u8>);
    let attempts: [(Change, &str); 14] = [
        (|it, _| it.sparse_contents = 1 << 20, "more than the format allows"),
        (|it, rest| (it.sparse_contents, _) = (1, rest.extend([9, 1, 1])), "sparse file in it is impossible"),
        (|it, rest| (it.sparse_contents, _) = (1, rest.extend([9, 1, 0])), "more than it says"),
        (|it, _| it.content_bytes = 1 << 40, "more than the format allows"),
        (|it, _| it.contents = 1 << 30, "more than the format allows"),
        (|it, _| it.recordings[0].restored_bytes = u64::MAX, "more than the format allows"),
        (|it, _| it.compact = Some(Compact { sends: 1 << 40, spool_bytes: 0 }), "table of sends"),
        (|it, _| it.recordings = vec![it.recordings[0].clone(); 65], "list of recordings"),
        (|it, _| it.recordings[0].name = "../../b.1".into(), "impossible name"),
        (|it, _| it.recordings[0].head[0] ^= 1, "does not have the head"),
        (|it, _| it.recordings[0].bytes += 1, "does not unpack"),
        (|it, rest| it.contents = write_number(rest, 1 << 40).map_or(0, |()| 1), "more than it says"),
        (|it, _| it.recordings[0].restored_bytes -= 1, "decompresses to more"),
        (|it, _| it.recordings.clear(), "list of recordings"),
    ];
    let (manifest, log) = plain();
    open(&manifest, &log).unwrap();
    for (change, what) in attempts {
        let (mut manifest, mut rest) = plain();
        change(&mut manifest, &mut rest);
        let refusal = open(&manifest, &rest).unwrap_err();
        assert!(refusal.kind == ErrorKind::Unfaithful && refusal.cause.contains(what), "{refusal}");
    }
}

#[test]
fn an_honest_export_is_never_too_small_for_what_it_holds() {
    let mut bytes = Vec::new();
    let size = Envelope::new(&mut bytes, "export".as_ref()).unwrap().seal(5 << 30).unwrap();
    assert!(size == bytes.len() as u64 && size >= super::envelope::least_size(5 << 30));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn made_up_steps_are_called_damage(steps in prop::collection::vec(prop_oneof![0..9u8, 30..40u8, any::<u8>()], 0..40)) {
        let (mut manifest, _) = plain();
        manifest.compact = Some(Compact { sends: 1, spool_bytes: 100 });
        (manifest.recordings[0].bytes, manifest.recordings[0].restored_bytes) = (steps.len() as u64, 1 << 20);
        let table = [0, 2, 100];
        prop_assert!(matches!(open(&manifest, &[&table[..], &steps].concat()), Err(Diagnostic { kind: ErrorKind::Unfaithful, .. })), "it is not reported as damaged");
    }
}
