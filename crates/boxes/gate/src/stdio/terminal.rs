//! The caller's terminal, and the pty that stands for it in the box.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use cordon_base::OrLog;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize};

use super::feed::Feed;
use super::pty::{Pty, Tap};

pub(super) struct Terminal {
    outer: BorrowedFd<'static>,
    master: OwnedFd,
    keys: Feed,
    tap: Option<Weak<dyn Tap>>,
    /// Whether the command wants the keyboard.
    is_claimed: bool,
    /// The caller's settings, for as long as the terminal is raw.
    saved: Option<Termios>,
    /// Other programs in the pipeline write to the terminal too, and still need their newlines translated.
    is_shared: bool,
}

impl Terminal {
    /// Makes the pty like the caller's terminal, and returns its slave too.
    pub fn new(Pty { master, tap, .. }: Pty, is_shared: bool) -> io::Result<(Self, OwnedFd)> {
        let outer =
            [stdin(), stdout(), stderr()].into_iter().find(|stream| isatty(stream)).ok_or(rustix::io::Errno::NOTTY)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        // In the background, the settings are those of a shell's line editor, and the pty's defaults are better.
        if is_in_foreground(outer) {
            tcsetattr(&slave, OptionalActions::Now, &tcgetattr(outer)?)?;
        }
        let keyboard = if isatty(stdin()) { None } else { File::open("/dev/tty").ok() };
        let keyboard = keyboard.map_or_else(|| outer.try_clone_to_owned(), |keyboard| Ok(keyboard.into()))?;
        let tap = tap.as_ref().map(Arc::downgrade);
        let keys_tap = tap.clone();
        let typed = move |keys: &[u8]| keys_tap.iter().filter_map(Weak::upgrade).for_each(|tap| tap.typed(keys));
        let keys = Feed::new(keyboard, master.try_clone()?, Box::new(typed));
        let terminal = Self { outer, master, keys, tap, is_claimed: false, saved: None, is_shared };
        terminal.resize();
        Ok((terminal, slave))
    }

    pub fn master(&self) -> BorrowedFd<'_> {
        self.master.as_fd()
    }

    /// Where the pty's output goes. Even with both outputs redirected there is some: echo, and prompts on `/dev/tty`.
    pub fn screen(&self) -> io::Result<File> {
        match [stdout(), stderr()].into_iter().find(|stream| isatty(stream)) {
            Some(stream) => stream.try_clone_to_owned().map(File::from),
            None => File::options()
                .write(true)
                .open("/dev/tty")
                .or_else(|_| self.outer.try_clone_to_owned().map(File::from)),
        }
    }

    pub fn claim(&mut self) {
        self.is_claimed = true;
        self.take_keyboard_if_possible();
    }

    /// Makes the terminal raw, so that the box's pty alone edits, echoes and sends signals.
    /// Returns true if that is wanted but must wait until this process is in the foreground.
    pub fn take_keyboard_if_possible(&mut self) -> bool {
        if !self.is_claimed || self.saved.is_some() {
            return false;
        }
        if !is_in_foreground(self.outer) {
            return true;
        }
        // A terminal that cannot be read or set has hung up, and has no keys to give.
        let Ok(saved) = tcgetattr(self.outer) else { return false };
        let mut raw = saved.clone();
        raw.make_raw();
        if self.is_shared {
            raw.output_modes = saved.output_modes;
        }
        self.saved =
            tcsetattr(self.outer, OptionalActions::Drain, &raw).or_log("make the terminal raw").map(|()| saved);
        self.resize();
        false
    }

    pub fn keyboard(&mut self) -> Option<&mut Feed> {
        self.saved.is_some().then_some(&mut self.keys)
    }

    pub fn release(&mut self) {
        if let Some(saved) = self.saved.take().filter(|_| is_in_foreground(self.outer)) {
            // Flushing drops the terminal's answers to any queries that the box printed, before a shell can read them.
            tcsetattr(self.outer, OptionalActions::Flush, &saved).or_log("restore the terminal");
        }
    }

    /// Whether more than blank lines were typed and never read. They cannot be given back: only TIOCSTI could do that,
    /// and among them may be the terminal's answers to the box's own queries.
    pub fn has_unread_lines(&self) -> bool {
        let read_rest = || {
            let slave =
                ioctl_tiocgptpeer(&self.master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
            rustix::io::ioctl_fionbio(&slave, true)?;
            // A line comes in each read.
            let mut line = [0; 4096];
            loop {
                let length = rustix::io::read(&slave, &mut line)?;
                if length == 0 || !line[..length].trim_ascii().is_empty() {
                    return rustix::io::Result::Ok(length > 0);
                }
            }
        };
        self.is_claimed && read_rest() == Ok(true)
    }

    pub fn resize(&self) {
        let Ok(size) = tcgetwinsize(self.outer) else { return };
        if let Some(tap) = self.tap.as_ref().and_then(Weak::upgrade) {
            tap.resized(size.ws_col, size.ws_row);
        }
        tcsetwinsize(&self.master, size).or_log("resize the box's terminal");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}

/// A terminal that is not this process's controlling one has no background to be in.
fn is_in_foreground(terminal: BorrowedFd) -> bool {
    tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}
