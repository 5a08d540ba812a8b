//! Puts a fuzzer's bytes behind valid hashes, which it would never find by itself.

const VERSIONS: [u8; 8] = [1, 0, 0, 0, 1, 0, 0, 0];
/// The start of a zstd frame with a window of 1 MiB.
const FRAME: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x50];

/// zstd blocks that hold `bytes` as they are.
fn blocks(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(1 << 16).flat_map(|block| [&((block.len() as u32) << 3).to_le_bytes()[..3], block].concat()).collect()
}

/// A log with a header, and then a segment for each of `segments`: its count of events, its flags, and its records or,
/// with the top flag, its compressed payload.
pub fn log<'a>(segments: impl Iterator<Item = (u8, u8, &'a [u8])>) -> Vec<u8> {
    let mut log = [*b"CORDONLG", VERSIONS].concat();
    let mut head = blake3::hash(&log);
    for (events, flags, bytes) in [(0, 1, &[2, 0x0a, 0][..])].into_iter().chain(segments) {
        let start = if flags & 1 == 1 { &FRAME[..] } else { &[] };
        let payload = [start, &if flags >= 0x80 { bytes.to_vec() } else { blocks(bytes) }].concat();
        let heading = [payload.len() as u32, events.into(), 0, 0, flags.into()].map(u32::to_le_bytes).concat();
        head = blake3::hash(&[head.as_bytes(), &heading[..], &payload].concat());
        log.extend([&heading[..], head.as_bytes(), &payload].concat());
    }
    log
}

/// An export with `inside` in its envelope.
pub fn export(inside: &[u8]) -> Vec<u8> {
    let file = [&b"CORDONEX"[..], &VERSIONS, &FRAME, &blocks(inside), &[1, 0, 0]].concat();
    [&file[..], blake3::hash(&file).as_bytes()].concat()
}
