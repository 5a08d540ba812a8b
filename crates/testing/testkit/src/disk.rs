//! A disk that can be filled, and whose power can be cut.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use rustix::fs::{FallocateFlags, fallocate, syncfs};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::Scene;

const IMAGE: &str = "disk.img";
const CUT: &str = "cut.img";
const BYSTANDER: &str = "bystander";
const BALLAST: &str = "ballast";

/// Nothing reaches the image by a timer of the journal's, or by ext4's own care for programs that rename without a
/// sync.
const OPTIONS: &str = "loop,commit=600,noauto_da_alloc";

/// A [`Scene`] whose state directory is on an image.
///
/// The image is mounted in a mount namespace of the calling thread's own, so only that thread and the threads and
/// commands that it starts afterwards see it, and it goes away even if the test is killed.
///
/// ```no_run
/// # use cordon_testkit::{Disk, Scene};
/// let Some(disk) = Disk::new(Scene::user(), 64 << 20) else { return };
/// disk.sh_with("b", &["--record"], "date").run();
/// disk.cut();
/// disk.boot();
/// disk.cordon(["verify", "b"]).run();
/// ```
pub struct Disk {
    scene: Scene,
    /// Where it is mounted. The scene's user may write there.
    pub at: PathBuf,
    /// Those of its mount.
    options: &'static str,
}

impl Disk {
    /// A disk of `size` bytes for a scene that has yet to use its state directory. Without root there is none, and
    /// this says that the test is not run.
    pub fn new(scene: Scene, size: u64) -> Option<Self> {
        // No blocks are kept for root, and no thread of the kernel's goes on formatting it.
        let format = ["-m0", "-b4096", "-i8192", "-E", "lazy_itable_init=0,lazy_journal_init=1"];
        Self::formatted(scene, size, "ext4", &format, OPTIONS)
    }

    /// The same with XFS, on which files can share their blocks. It must have at least 300 MiB.
    pub fn with_xfs(scene: Scene, size: u64) -> Option<Self> {
        Self::formatted(scene, size, "xfs", &[], "loop")
    }

    fn formatted(mut scene: Scene, size: u64, kind: &str, format: &[&str], options: &'static str) -> Option<Self> {
        if !rustix::process::getuid().is_root() {
            let note = format!("NOT RUN, since it needs root: {}\n", std::thread::current().name().unwrap_or("a test"));
            // The harness would swallow what `eprintln!` prints.
            std::io::stderr().write_all(note.as_bytes()).expect("write to standard error");
            return None;
        }
        cordon_sys::setup::unshare_mounts().expect("a mount namespace");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).expect("private mounts");

        let (image, at) = (scene.top.join(IMAGE), scene.mkdir(scene.top.join("disk")));
        File::create_new(&image).and_then(|image| image.set_len(size)).expect("make an image");
        run(tool(&format!("mkfs.{kind}")).arg("-q").args(format).arg(&image));
        scene.state = at.join("state");
        let disk = Self { scene, at, options };
        disk.mount();
        disk.own(&disk.at);
        File::create_new(disk.at.join(BYSTANDER)).expect("write to the disk");
        disk.settle();
        Some(disk)
    }

    /// Puts the scene's working directory on the disk too. It starts empty.
    #[must_use]
    pub fn with_work(mut self) -> Self {
        self.scene.work = self.mkdir(self.at.join("work"));
        self.settle();
        self
    }

    /// Writes out all that has been done so far, as if it had been done long ago.
    pub fn settle(&self) {
        syncfs(File::open(&self.at).expect("open the disk")).expect("sync the disk");
    }

    /// Keeps the image as it is just after another program's fsync has committed the journal: every name is there, and
    /// no content that nobody synced. Whatever is running goes on until [`Self::boot`].
    pub fn cut(&self) {
        let bystander = File::open(self.at.join(BYSTANDER)).expect("open a file on the disk");
        // A new time takes no room, so this works on a full disk.
        bystander.set_modified(SystemTime::now()).and_then(|()| bystander.sync_all()).expect("commit the journal");
        self.cut_uncommitted();
    }

    /// As [`Self::cut`], with no help from another program: the names that nobody synced are lost too.
    pub fn cut_uncommitted(&self) {
        run(tool("cp").arg("--sparse=always").args([IMAGE, CUT].map(|name| self.top.join(name))));
    }

    /// Stops the scene's boxes, and mounts what the latest cut kept in place of the disk.
    pub fn boot(&self) {
        self.unmount().expect("unmount the disk");
        fs::rename(self.top.join(CUT), self.top.join(IMAGE)).expect("the power has been cut");
        self.mount();
    }

    /// Takes every block that is free, until [`Self::make_room`].
    pub fn fill(&self) {
        // Blocks that were freed or reserved come back only once the journal is committed.
        self.settle();
        let ballast = File::options().append(true).create(true).open(self.at.join(BALLAST)).expect("make the ballast");
        let mut size = ballast.metadata().expect("look at the ballast").len();
        for step in [16 << 20, 1 << 20, 64 << 10, 4 << 10] {
            while fallocate(&ballast, FallocateFlags::empty(), size, step).is_ok() {
                size += step;
            }
        }
        let refusal = (0..).find_map(|_| (&ballast).write_all(&[0; 4 << 10]).err()).expect("the disk has an end");
        assert_eq!(refusal.kind(), ErrorKind::StorageFull, "{refusal}");
        self.settle();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.at.join(BALLAST)).expect("the disk has been filled");
        self.settle();
    }

    fn mount(&self) {
        run(tool("mount").args(["-o", self.options]).arg(self.top.join(IMAGE)).arg(&self.at));
    }

    fn unmount(&self) -> rustix::io::Result<()> {
        if self.state.exists() {
            self.stop_boxes();
        }
        unmount(&self.at, UnmountFlags::DETACH)
    }
}

impl Deref for Disk {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // This also runs while a test is failing, perhaps between two mounts.
        let _ = self.unmount();
    }
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", crate::scene::PATH);
    command
}

#[track_caller]
fn run(command: &mut Command) {
    match command.output() {
        Ok(done) => assert!(done.status.success(), "{command:?} failed\n{}", String::from_utf8_lossy(&done.stderr)),
        Err(error) => panic!("cannot start {command:?}: {error}"),
    }
}
