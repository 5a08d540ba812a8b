//! The reader, against logs that are whole, cut, changed, or made by hand with every hash in order.

use std::path::Path;

use cordon_base::{Diagnostic, ErrorKind, Result};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use zerocopy::IntoBytes;

use crate::Reader;
use crate::schema::*;
use crate::segment::{Chain, LOG_MAGIC, MOST_BYTES, Preamble, SegmentHeader};

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn preamble() -> Vec<u8> {
    Preamble::new(LOG_MAGIC).as_bytes().to_vec()
}

pub fn encode(bodies: impl IntoIterator<Item = Body>) -> Vec<u8> {
    bodies.into_iter().flat_map(|body| Record { body: Some(body) }.encode_length_delimited_to_vec()).collect()
}

/// A sealed log with these segments, each as the number of its events and its records, between a header and a seal.
pub fn log_of(segments: impl IntoIterator<Item = (u32, Vec<u8>)>) -> Vec<u8> {
    let (mut log, mut chain) = (preamble(), Chain::new(&preamble()));
    let first = (SegmentHeader::FRESH, (0, encode([Body::Header(Header::default())])));
    let last = (SegmentHeader::LAST, (0, encode([Body::Seal(Seal::default())])));
    for (flags, (events, records)) in [first].into_iter().chain(segments.into_iter().map(|it| (0, it))).chain([last]) {
        let header = SegmentHeader::new(events, 0, flags);
        log.extend(chain.segment(header, &records).unwrap());
    }
    log
}

/// The events, and whether they are sealed.
fn read(log: &[u8]) -> Result<(Vec<Event>, bool)> {
    let mut reader = Reader::new(log, Path::new("log"))?;
    Ok(((&mut reader).collect::<Result<_>>()?, reader.seal().is_some()))
}

fn any_segments() -> impl Strategy<Value = Vec<Vec<Event>>> {
    let event = (any::<u32>(), any::<u64>(), any::<Vec<u8>>()).prop_map(|(stream, address, bytes)| Event {
        stream,
        actions: vec![Act::write(address, bytes).into()],
        ..Event::default()
    });
    prop::collection::vec(prop::collection::vec(event, 0..4), 0..4)
}

fn log_of_events(segments: &[Vec<Event>]) -> Vec<u8> {
    log_of(segments.iter().map(|events| (events.len() as u32, encode(events.iter().cloned().map(Body::Event)))))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_cut_log_is_an_unsealed_prefix(segments in any_segments(), cut: prop::sample::Index) {
        let (log, events) = (log_of_events(&segments), segments.concat());
        prop_assert_eq!(read(&log).unwrap(), (events.clone(), true));
        match read(&log[..cut.index(log.len())]) {
            Ok((prefix, sealed)) => prop_assert!(!sealed && events.starts_with(&prefix)),
            Err(error) => prop_assert!(matches!(error, Diagnostic { kind: ErrorKind::Unfaithful, .. }) && cut.index(log.len()) < 100, "it is not reported as damaged"),
        }
    }

    #[test]
    fn a_changed_or_added_byte_never_passes_for_sealed(segments in any_segments(), at: prop::sample::Index, by in 1..=255u8) {
        let mut log = log_of_events(&segments);
        let (mut longer, at) = (log.clone(), at.index(log.len()));
        log[at] ^= by;
        longer.insert(at + 1, by);
        prop_assert!(![log, longer].iter().any(|log| matches!(read(log), Ok((_, true)))));
    }

    #[test]
    fn garbled_records_are_read_or_called_damage(segments in any_segments(), changes: Vec<(prop::sample::Index, u8)>) {
        let events = segments.concat();
        let mut records = [encode(events.iter().cloned().map(Body::Event)), vec![0]].concat();
        for (at, byte) in changes.iter().take(3) {
*at.get_mut(&mut records) = *byte;
}
        prop_assert!(matches!(read(&log_of([(events.len() as u32, records)])), Ok((_, true)) | Err(Diagnostic { kind: ErrorKind::Unfaithful, .. })), "it is not reported as damaged");
    }
}

#[test]
fn bombs_are_refused() {
    let event = |event| (1, encode([Body::Event(event)]));
    let call = Call { args: vec![0; 1 << 20], ..Call::default() };
    let bombs = [
        ((0, vec![0; MOST_BYTES + 1]), "does not decompress within bounds"),
        ((0, vec![0; MOST_BYTES]), "more records than the format allows"),
        ((0, encode([Body::Event(Event::default())])), "another number of events"),
        (
            event(Event { notes: vec![Note::default(); 1 << 20], ..Event::default() }),
            "more fields than the format allows",
        ),
        (event(Event { after: vec![1; 1 << 20], ..Event::default() }), "an impossible event"),
        (event(Event { point: Some(Point::Call(call)), ..Event::default() }), "an impossible event"),
    ];
    for (segment, what) in bombs {
        let refusal = read(&log_of([segment])).unwrap_err().to_string();
        assert!(refusal.contains(what), "{refusal}");
    }
}

#[test]
fn large_data_is_not_mistaken_for_many_fields() {
    let event = Event { actions: vec![Act::write(0, vec![8; 4 << 20]).into()], ..Event::default() };
    let shown = Terminal { shown: vec![8; 4 << 20], ..Terminal::default() };
    let events = vec![event, Event { notes: vec![Fact::Terminal(shown).into()], ..Event::default() }];
    assert!(read(&log_of_events(std::slice::from_ref(&events))).unwrap() == (events, true));
}

#[test]
fn a_log_of_zeros_is_a_bomb_only_without_its_padding() {
    let event = Event { actions: vec![Act::write(0, vec![0; 30 << 20]).into()], ..Event::default() };
    let records = encode([Body::Event(event)]);
    let count = |log: &[u8]| Reader::new(log, Path::new("log"))?.try_fold(0, |count, event| event.map(|_| count + 1));
    assert_eq!(count(&log_of((0..12).map(|_| (1, records.clone())))).unwrap(), 12);

    let (mut bomb, payload) = (preamble(), zstd::encode_all(&records[..], 1).unwrap());
    let mut chain = Chain::new(&bomb);
    let mut header = SegmentHeader::new(0, 0, SegmentHeader::FRESH);
    bomb.extend(chain.segment(header, &encode([Body::Header(Header::default())])).unwrap());
    (header.compressed, header.events, header.hash) = ((payload.len() as u32).into(), 1.into(), chain.head);
    for _ in 0..12 {
        header.hash = header.chain(header.hash, &payload);
        bomb.extend([header.as_bytes(), &payload].concat());
    }
    assert!(count(&bomb).unwrap_err().to_string().contains("more than its size allows"));
}
