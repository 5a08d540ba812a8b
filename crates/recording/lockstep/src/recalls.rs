//! The times at which lockstep looks at a stream again, if its leader has not stopped by then.

use std::collections::HashMap;

use cordon_record::lockstep::Stream;

#[derive(Debug, Default)]
pub struct Recalls(HashMap<Stream, u64>);

impl Recalls {
    pub fn set(&mut self, stream: Stream, time: u64) {
        self.0.insert(stream, time);
    }

    /// The same, unless the stream has an earlier time.
    pub fn set_no_later_than(&mut self, stream: Stream, time: u64) {
        self.0.entry(stream).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }

    pub fn next(&self) -> Option<u64> {
        self.0.values().copied().min()
    }

    pub fn take_due(&mut self, now: u64) -> Vec<Stream> {
        self.0.extract_if(|_, due| *due <= now).map(|(stream, _)| stream).collect()
    }
}
