//! Decodes the log on a thread of its own, since that takes as long as all the rest of a survey.

use std::sync::mpsc::{channel, sync_channel};

use cordon_log::Reader;
use cordon_log::schema::Event;

use crate::Result;
use crate::error::Doing;

/// Few enough events to stay in the cache. A lot also ends with its segment, which bounds its memory.
const LOT: usize = 512;

/// Shows `take` each event up to `until`, with its number.
pub fn each_event(reader: &mut Reader, until: u64, mut take: impl FnMut(u64, &Event) -> Result<()>) -> Result<()> {
    let ((send, lots), (give_back, used)) = (sync_channel::<Vec<Event>>(8), channel());
    let decode = move || {
        let (mut lot, mut segment) = (Vec::new(), reader.segments_read());
        for _ in 0..until {
            let Some(event) = reader.next_event()? else { break };
            lot.push(event);
            if lot.len() == LOT || segment != reader.segments_read() {
                segment = reader.segments_read();
                if send.send(std::mem::replace(&mut lot, used.try_recv().unwrap_or_default())).is_err() {
                    return Ok(());
                }
                // The allocator is much quicker if memory is freed by the thread that took it.
                lot.clear();
            }
        }
        // If nobody is listening any more, their error is the one to tell.
        let _ = send.send(lot);
        cordon_log::Result::Ok(())
    };
    std::thread::scope(|scope| {
        let decoder = std::thread::Builder::new().name("log".into()).spawn_scoped(scope, decode);
        let (decoder, mut numbers) = (decoder.doing("start a thread for", "the log".as_ref())?, 1..);
        for lot in lots {
            lot.iter().zip(&mut numbers).try_for_each(|(event, number)| take(number, event))?;
            let _ = give_back.send(lot);
        }
        Ok(decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}
