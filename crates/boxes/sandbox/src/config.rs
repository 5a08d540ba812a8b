//! What a sandbox is made of.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use cordon_confine::quota::Quotas;
use cordon_sys::command::CommandSpec;

use crate::{Attach, Interpreter, Prelude, Tracer};

pub struct Config {
    pub root: Root,
    /// A network namespace to join, which only root can do. Without one, the box gets its own, with only a loopback.
    pub network: Option<OwnedFd>,
    pub quotas: Quotas,
    /// With a tracer, the box runs one command and cannot be joined.
    pub tracer: Option<Box<dyn Tracer>>,
    /// They are attached in this order before any command starts, and detached in this order too.
    pub attachments: Vec<Attach>,
    pub prelude: Option<Prelude>,
    pub interpreters: Vec<Interpreter>,
    /// How the names begin of programs that save their state only as they end, and so are worth waiting for.
    pub late_savers: Vec<&'static str>,
}

impl Config {
    /// A box with this root, a network of its own, and nothing else.
    pub fn new(root: Root) -> Self {
        Self {
            root,
            network: None,
            quotas: Quotas::default(),
            tracer: None,
            attachments: Vec::new(),
            prelude: None,
            interpreters: Vec::new(),
            late_savers: Vec::new(),
        }
    }
}

/// The box's file system. Every kind gets its own `/dev`, `/proc`, `/run` and `/sys`.
pub enum Root {
    /// The host's files, beneath the box's changes.
    Host(HostRoot),
    /// This directory of the host's, such as an unpacked image. What the box writes goes straight there.
    Directory(PathBuf),
    /// Nothing, for a box that only lends its network and its terminals.
    Empty,
}

#[derive(Default)]
pub struct HostRoot {
    /// The command that the box is started for, which decides what must show and where it is likely to write.
    pub command: Option<CommandSpec>,
    /// Files to show in place of the host's, unless those are hidden. They are no change unless the box writes them.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Whether the box can reach, or be reached from, another machine. It then sees less of the home.
    pub has_way_out: bool,
    /// Whether its programs may make namespaces. This program must then be running from a sealed copy.
    pub is_nested: bool,
    /// What the box writes is never synced, whatever it asks for.
    pub is_throwaway: bool,
}
