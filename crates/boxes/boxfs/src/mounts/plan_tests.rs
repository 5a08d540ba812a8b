//! Properties of the mount plan, on made-up hosts. A model of overlayfs says what a box would see.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::host::{FileStatus, Host, Kind};
use super::plan::{Content, MountPlan, PlanInputs};
use cordon_confine::Owner;
use cordon_sys::mount_table::Mount;

const USER: u32 = 1000;

#[derive(Debug)]
struct World {
    files: BTreeMap<PathBuf, FileStatus>,
    mounts: Vec<Mount>,
    hidden: BTreeSet<PathBuf>,
    workplaces: Vec<PathBuf>,
    owner: Owner,
}

impl Host for World {
    fn look(&self, path: &Path) -> Option<FileStatus> {
        self.files.get(path).copied()
    }

    fn list(&self, directory: &Path) -> Vec<OsString> {
        self.files
            .keys()
            .filter(|path| path.parent() == Some(directory))
            .filter_map(|path| Some(path.file_name()?.into()))
            .collect()
    }

    fn subvolumes(&self, _: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    fn access(&self, _: &Path) -> u32 {
        0
    }
}

#[derive(Debug, PartialEq)]
enum Seen {
    Nothing,
    Empty(Kind),
    TheHosts,
}

impl World {
    fn plan(&self) -> MountPlan {
        let Self { owner, mounts, hidden, workplaces, .. } = self;
        let none = &BTreeSet::new();
        MountPlan::new(
            self,
            &PlanInputs {
                owner,
                root_inside: false,
                mounts,
                hidden,
                pins: &cordon_changes::Pins::default(),
                workplaces,
                foreign: none,
                adopted: none,
                in_run: none,
                files: &[],
                veils: &BTreeMap::new(),
            },
        )
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }

    fn see(&self, plan: &MountPlan, path: &Path) -> Seen {
        let at = plan.overlay_of(path);
        let is_masked = path.ancestors().take_while(|above| *above != at).any(|above| plan.masks.contains(above));
        // A host layer shows what lies under a mount, not the mount.
        let is_under_mount = self.mounts.iter().any(|mount| path.starts_with(&mount.at) && !at.starts_with(&mount.at));
        let host_shows =
            plan.overlays[at].has_host_layer && !is_masked && !is_under_mount && self.files.contains_key(path);
        match plan.skeleton.get(path) {
            Some(entry) if matches!(entry.content, Content::Copy | Content::Bound) => Seen::TheHosts,
            Some(entry) if !(entry.look.kind == Kind::Directory && host_shows) => Seen::Empty(entry.look.kind),
            _ if host_shows => Seen::TheHosts,
            _ => Seen::Nothing,
        }
    }
}

fn world() -> impl Strategy<Value = World> {
    let path = || prop::collection::vec("[abc]", 1..5).prop_map(|names| Path::new("/").join(names.join("/")));
    let kinds = prop::sample::select(vec![Kind::Directory, Kind::File, Kind::Link]);
    let entry = (path(), kinds, prop::sample::select(vec![0, USER]), prop::sample::select(vec![1, 5 << 20]));
    let paths = |most| prop::collection::vec(path(), 0..most);
    (prop::collection::vec(entry, 0..40), paths(6), paths(4), paths(3), any::<bool>()).prop_map(
        |(entries, mounted, hidden, workplaces, privileged)| {
            let look = |kind, uid, size| FileStatus {
                kind,
                mode: 0o755,
                uid,
                gid: uid,
                size,
                modified: (0, 0),
                changed: (0, 0),
            };
            let mut files = BTreeMap::from([(PathBuf::from("/"), look(Kind::Directory, 0, 0))]);
            for (path, kind, uid, size) in entries {
                files.extend(path.ancestors().skip(1).map(|above| (above.into(), look(Kind::Directory, uid, 0))));
                files.entry(path).or_insert(look(kind, uid, size));
            }
            let kind = |path: &PathBuf| files.get(path).map(|look| look.kind);
            let mounted = mounted.into_iter().filter(|at| kind(at).is_some_and(|kind| kind != Kind::Link));
            let mounts = mounted.chain(["/".into()]).map(|at| Mount { at, ..Mount::default() }).collect();
            let hidden = hidden.into_iter().filter(|path| kind(path) != Some(Kind::Link)).collect();
            let workplaces = workplaces.into_iter().filter(|path| kind(path) == Some(Kind::Directory)).collect();
            let id = if privileged { 0 } else { USER };
            World {
                files,
                mounts,
                hidden,
                workplaces,
                owner: Owner { uid: id, gid: id, groups: Vec::new(), privileged },
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_box_sees_all_of_the_host_but_what_is_hidden(world in world()) {
        let plan = world.plan();
        for (path, look) in &world.files {
            let seen = world.see(&plan, path);
            if path.parent().is_some_and(|parent| world.is_hidden(parent)) {
                prop_assert_eq!(seen, Seen::Nothing, "{:?}", path);
            } else if world.is_hidden(path) {
                prop_assert_eq!(seen, Seen::Empty(look.kind), "{:?}", path);
            } else {
                prop_assert!(seen == Seen::TheHosts || seen == Seen::Empty(Kind::Directory) && look.kind == Kind::Directory, "{:?}", path);
            }
        }
    }

    #[test]
    fn the_kernel_would_accept_every_mount(world in world()) {
        let plan = world.plan();
        for (at, overlay) in &plan.overlays {
            prop_assert!(plan.skeleton[at].look.kind == Kind::Directory);
            let has_mounts_beneath = world.mounts.iter().any(|mount| mount.at.starts_with(at) && mount.at != *at);
            prop_assert!(world.owner.privileged || !(overlay.has_host_layer && has_mounts_beneath), "{:?}", at);
        }
        for parent in plan.skeleton.keys().chain(&plan.masks).filter_map(|path| path.parent()) {
            prop_assert!(plan.skeleton[parent].look.kind == Kind::Directory && !plan.masks.contains(parent));
        }
    }

    #[test]
    fn a_workplace_with_something_to_write_can_be_copied_up(world in world()) {
        let plan = world.plan();
        let is_open = |directory: &Path| {
            let is_own = |(path, look): (&PathBuf, &FileStatus)| look.uid == USER && (path == directory || path.parent() == Some(directory));
            world.files.iter().any(is_own)
        };
        for workplace in world.workplaces.iter().filter(|path| !world.is_hidden(path) && !world.owner.privileged && is_open(path)) {
            for directory in workplace.ancestors() {
                let look = plan.skeleton[directory].look;
                prop_assert!(!world.owner.is_foreign(look.uid, look.gid));
                let is_allowed = plan.writable.iter().any(|above| directory.starts_with(above));
                prop_assert_eq!(look.mode & 0o200 != 0 && is_allowed, world.files[directory].uid == USER);
            }
        }
    }
}
