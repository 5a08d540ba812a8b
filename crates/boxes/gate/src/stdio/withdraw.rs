//! Taking back the input that a command has left in its pipe.

use std::io::{self, PipeReader, Read};

use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::{SpliceFlags, splice};

/// Empties `pipe`, and returns how many bytes it held. Something that the command left running may still be reading,
/// and must not get bytes that the caller keeps too.
pub(super) fn withdraw(pipe: &PipeReader) -> io::Result<usize> {
    let most = ioctl_fionread(pipe)? as usize;
    let (mut withdrawn, (reader, writer)) = (0, io::pipe()?);
    while withdrawn < most {
        // A plain read would block if the other reader came first.
        let count = match splice(pipe, None, &writer, None, most - withdrawn, SpliceFlags::NONBLOCK) {
            Ok(0) | Err(Errno::AGAIN) => break,
            other => other?,
        };
        (&reader).read_exact(&mut vec![0; count])?;
        withdrawn += count;
    }
    Ok(withdrawn)
}
