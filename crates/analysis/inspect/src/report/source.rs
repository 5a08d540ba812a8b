//! The source lines around a frame.
//!
//! A frame's file name comes from the program's debug information, which can name any file at all, and the page is
//! going to someone else. So of the host's files, only source code in the directories that the user chose is ever read.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use cordon_base::OrLog;
use cordon_symbols::Frame;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::changes::contents_of;
use super::mask::Mask;
use super::text::{line, plain};
use crate::Investigation;
use crate::file_tree::{Tree, is_source_code};
use crate::layout::Layout;
use crate::regenerate::ByteRequests;

const LARGEST: u64 = 8 << 20;
/// Lines shown on each side.
const CONTEXT: usize = 4;
/// Each file from the recording may take a replay.
const MOST_FROM_RECORDING: usize = 4;

pub struct Excerpt {
    pub caption: String,
    /// Each with its number, and whether it is the frame's own.
    pub lines: Vec<(usize, String, bool)>,
}

pub struct Sources<'a> {
    recorded: Option<(Investigation<'a>, &'a Tree)>,
    directories: &'a [PathBuf],
    /// Each file that has been looked for, and if it was found, where.
    texts: HashMap<PathBuf, Option<(Vec<u8>, &'static str)>>,
    from_recording: usize,
    pub quoted: Vec<PathBuf>,
}

impl<'a> Sources<'a> {
    pub fn new(recorded: Option<(Investigation<'a>, &'a Tree)>, directories: &'a [PathBuf]) -> Self {
        Self { recorded, directories, texts: HashMap::new(), from_recording: 0, quoted: Vec::new() }
    }

    pub fn excerpt(&mut self, frame: &Frame, mask: &Mask) -> Option<Excerpt> {
        let (name, own) = (frame.file.as_ref()?, frame.line? as usize);
        let path = normalised(Path::new(name)).filter(|path| is_source_code(path.as_os_str()))?;
        if !self.texts.contains_key(&path) {
            let text = self.in_recording(&path).map(|text| (text, "as the run saw it"));
            let text = text.or_else(|| Some((self.on_host(&path)?, "as it is on the host that made this page")));
            self.texts.insert(path.clone(), text.map(|(text, origin)| (mask.bytes(&text), origin)));
        }
        let (text, origin) = self.texts[&path].as_ref()?;
        let near = (1..).zip(text.split(|byte| *byte == b'\n')).filter(|(number, _)| own.abs_diff(*number) <= CONTEXT);
        let lines = Vec::from_iter(near.map(|(number, text)| (number, line(text), number == own)));
        lines
            .iter()
            .any(|(.., is_own)| *is_own)
            .then(|| Excerpt { caption: format!("{}, {origin}", plain(name)), lines })
    }

    fn in_recording(&mut self, path: &Path) -> Option<Vec<u8>> {
        let (investigation, tree) = self.recorded?;
        let inode = &tree[tree.find(path)?];
        let layout = inode.layout().or_else(|| Layout::of(None, &inode.reads));
        let layout =
            layout.filter(|it| (1..=LARGEST).contains(&it.size) && self.from_recording < MOST_FROM_RECORDING)?;
        self.from_recording += 1;
        // What was never read is zero.
        contents_of(investigation, ByteRequests::default(), &[&layout])
            .or_log("regenerate a source file")?
            .pop()
            .filter(|text| !text.contains(&0))
    }

    fn on_host(&mut self, path: &Path) -> Option<Vec<u8>> {
        self.directories.iter().find_map(|directory| {
            let inner = if path.is_absolute() { path.strip_prefix(directory).ok()? } else { path };
            let is_hidden = inner.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            let (flags, resolve) =
                (OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
            let top = File::open(directory).ok().filter(|_| !is_hidden)?;
            let file = File::from(openat2(top, inner, flags, Mode::empty(), resolve).ok()?);
            file.metadata().ok().filter(|it| it.is_file())?;
            let mut text = Vec::new();
            file.take(LARGEST).read_to_end(&mut text).ok()?;
            self.quoted.push(directory.join(inner));
            Some(text)
        })
    }
}

/// The path with no `.` or `..` in it, unless it climbs above where it starts.
fn normalised(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut direct, part| match part {
        Component::CurDir => Some(direct),
        Component::ParentDir => direct.pop().then_some(direct),
        _ => Some(direct.join(part)),
    })
}
