//! What a watched command's terminal is sent. Echo is the kernel's output and not the program's, so a watcher sees it
//! nowhere else.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum TerminalNews {
    Shown(Vec<u8>),
    /// Also the first news of all.
    Resized {
        columns: u16,
        rows: u16,
    },
}

/// The client's end. Sending waits while the watcher is behind.
pub struct TerminalTap(pub(super) Mutex<Channel<TerminalNews, ()>>);

impl TerminalTap {
    pub fn send(&self, news: &TerminalNews) {
        // A watcher need not listen.
        let _ = self.0.lock().send(news);
    }
}

/// The watcher's end. It waits for news, and ends once the box has closed its terminal and all has been shown.
pub struct TerminalFeed(pub(super) Channel<(), TerminalNews>);

impl Iterator for TerminalFeed {
    type Item = TerminalNews;

    fn next(&mut self) -> Option<TerminalNews> {
        self.0.receive()
    }
}
