//! What a box did to a hive, by comparing three: the base that it began from, its own, and the host's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::hive::{Hive, Key, Nature, Root, Time, Value};
use crate::name::{DEFAULT, Name};
use crate::{Unreadable, churn};

/// The most characters in the paths of all edits, which bounds the memory that a box can make a review use.
const MAX_PATH_UNITS: usize = 1 << 27;

/// For this long, a change may be known only to the host's wineserver, and so be missing from the box's copy.
const SAVE_PERIOD: Duration = Duration::from_secs(35);

/// A key or value that the box changed, and that the host does not have as the box does.
#[derive(Clone, Debug)]
pub struct Edit {
    pub(crate) root: Root,
    pub(crate) key: Arc<[Name]>,
    pub(crate) through_link: bool,
    pub item: Item,
    /// The host has changed it too.
    pub is_conflict: bool,
}

/// The two sides always differ.
#[derive(Clone, Debug)]
pub enum Item {
    Key { host: Option<Nature>, boxed: Option<Nature> },
    Value { name: Name, host: Option<Value>, boxed: Option<Value> },
}

impl Edit {
    /// As in `HKCU\Software\Example\Colour`. That of a key ends with a backslash.
    pub fn path(&self) -> String {
        let key = self.key_path(self.root.short_name());
        match &self.item {
            Item::Key { .. } => format!("{key}\\"),
            Item::Value { name, .. } if name.0.is_empty() => format!("{key}\\{DEFAULT}"),
            Item::Value { name, .. } => format!("{key}\\{name}"),
        }
    }

    pub(crate) fn key_path(&self, root: &str) -> String {
        self.key.iter().fold(root.into(), |path, name| path + "\\" + &name.to_string())
    }

    /// Whether the host has it, and whether the box does.
    pub fn presence(&self) -> (bool, bool) {
        match &self.item {
            Item::Key { host, boxed } => (host.is_some(), boxed.is_some()),
            Item::Value { host, boxed, .. } => (host.is_some(), boxed.is_some()),
        }
    }

    /// Whether this adds or deletes a key that `other` lies in.
    pub fn encloses(&self, other: &Self) -> bool {
        matches!(self.item, Item::Key { .. })
            && self.presence() != (true, true)
            && self.root == other.root
            && other.key.starts_with(&self.key)
    }
}

/// The box's edits, less what Wine does by itself. A key comes just before what is in it.
pub fn edits(root: Root, base: &Hive, host: &Hive, boxed: &Hive) -> Result<Vec<Edit>, Unreadable> {
    let mut walk = Walk { root, path: Vec::new(), edits: Vec::new(), units: 0 };
    walk.compare([base, host, boxed].map(|hive| Some(&hive.top)), false)?;
    Ok(walk.edits)
}

struct Walk {
    root: Root,
    path: Vec<Name>,
    edits: Vec<Edit>,
    units: usize,
}

impl Walk {
    fn compare(&mut self, keys: [Option<&Key>; 3], beneath_link: bool) -> Result<(), Unreadable> {
        let through_link = beneath_link || keys.iter().flatten().any(|key| key.nature.is_link);
        let mut items = Vec::new();
        let [base, host, boxed] = keys.map(|key| key.map(|key| &key.nature));
        if boxed != base && boxed != host {
            items.push((Item::Key { host: host.cloned(), boxed: boxed.cloned() }, host != base));
        }
        for (name, [base, host, boxed]) in side_by_side(keys.map(|key| key.map(|key| &key.values))) {
            if boxed != base && boxed != host {
                let item = Item::Value { name: name.clone(), host: host.cloned(), boxed: boxed.cloned() };
                items.push((item, host != base));
            }
        }
        if !items.is_empty() && !churn::is_wines_own(self.root, &self.path) {
            self.units += items.len() * self.path.iter().map(|name| name.0.len() + 16).sum::<usize>();
            if self.units > MAX_PATH_UNITS {
                return Err(Unreadable::TooLarge);
            }
            let (root, key) = (self.root, Arc::from(&self.path[..]));
            let edit = |(item, is_conflict)| Edit { root, key: Arc::clone(&key), through_link, item, is_conflict };
            self.edits.extend(items.into_iter().map(edit));
        }
        for (name, subkeys) in side_by_side(keys.map(|key| key.map(|key| &key.subkeys))) {
            self.path.push(name.clone());
            self.compare(subkeys, through_link)?;
            self.path.pop();
        }
        Ok(())
    }
}

/// Each name in any of the maps, as the last to have it spells it, with what each has for it.
fn side_by_side<T, const N: usize>(
    maps: [Option<&BTreeMap<Name, T>>; N],
) -> impl Iterator<Item = (&Name, [Option<&T>; N])> {
    let mut entries = maps.map(|map| map.into_iter().flatten().peekable());
    std::iter::from_fn(move || {
        let name = entries.iter_mut().rev().filter_map(|entries| Some(entries.peek()?.0)).min()?;
        Some((name, entries.each_mut().map(|entries| Some(entries.next_if(|(it, _)| *it == name)?.1))))
    })
}

impl Hive {
    /// Makes the edits, with the keys that they lie in. A key is deleted only if that leaves nothing in it.
    pub fn apply<'a>(&mut self, edits: impl DoubleEndedIterator<Item = &'a Edit>, now: Time) {
        for Edit { key: path, item, .. } in edits.rev() {
            let changed = match item {
                Item::Value { name, boxed: Some(value), .. } => {
                    let key = self.top.make(path);
                    key.values.insert(name.clone(), value.clone());
                    Some(key)
                }
                Item::Key { boxed: Some(nature), .. } => {
                    let key = self.top.make(path);
                    key.nature.clone_from(nature);
                    Some(key)
                }
                Item::Value { name, boxed: None, .. } => {
                    self.top.find(path).and_then(|key| key.values.remove(name).map(|_| key))
                }
                Item::Key { boxed: None, .. } => path.split_last().and_then(|(name, above)| {
                    let parent = self.top.find(above)?;
                    parent.subkeys.get(name).filter(|key| key.values.is_empty() && key.subkeys.is_empty())?;
                    parent.subkeys.remove(name).map(|_| parent)
                }),
            };
            if let Some(key) = changed {
                key.changed = Some(now);
            }
        }
    }

    /// The base of a box that took its copy at about `since`, if the host has changed before anyone could note it.
    ///
    /// A key that one side has not touched since then is the base. If both have, their values are left out, so that each
    /// in which they differ is a conflict. A box that forges its times can only make edits of its own go unlisted, and
    /// so uncommitted.
    pub fn infer_base(host: &Self, boxed: &Self, since: SystemTime) -> Self {
        fn infer([host, boxed]: [Option<&Key>; 2], since: SystemTime) -> Option<Key> {
            let sides = side_by_side([host, boxed].map(|key| key.map(|key| &key.subkeys)));
            let subkeys: BTreeMap<_, _> =
                sides.filter_map(|(name, keys)| Some((name.clone(), infer(keys, since)?))).collect();
            // With no time, a key is only as old as those in it.
            let is_older = |key: &Key, than: SystemTime| key.changed.map_or(!subkeys.is_empty(), |it| it < than.into());
            let old =
                boxed.filter(|key| is_older(key, since)).or(host.filter(|key| is_older(key, since - SAVE_PERIOD)));
            let (nature, values) = match (old, host.zip(boxed)) {
                (Some(old), _) => (old.nature.clone(), old.values.clone()),
                (None, Some((host, boxed))) => {
                    // The box may have deleted a value, or the host added it. No true value is of this kind.
                    let unknown = Value { kind: u32::MAX, data: b"unknown".into() };
                    let names: BTreeSet<_> = host.values.keys().chain(boxed.values.keys()).collect();
                    (host.nature.clone(), names.into_iter().map(|name| (name.clone(), unknown.clone())).collect())
                }
                (None, None) if subkeys.is_empty() => return None,
                (None, None) => (Nature::default(), BTreeMap::new()),
            };
            Some(Key { changed: None, nature, values, subkeys })
        }
        Self {
            preamble: host.preamble.clone(),
            top: infer([Some(&host.top), Some(&boxed.top)], since).unwrap_or_default(),
        }
    }

    /// Whatever the host and the box agree on is the base of any later edit.
    pub fn settle(&mut self, host: &Self, boxed: &Self) {
        fn settle(base: &mut Key, host: &Key, boxed: &Key) {
            if host.nature == boxed.nature {
                base.nature.clone_from(&host.nature);
            }
            base.values.retain(|name, _| host.values.contains_key(name) || boxed.values.contains_key(name));
            for (name, value) in host.values.iter().filter(|(name, value)| boxed.values.get(name) == Some(value)) {
                base.values.insert(name.clone(), value.clone());
            }
            base.subkeys.retain(|name, _| host.subkeys.contains_key(name) || boxed.subkeys.contains_key(name));
            for (name, sides) in side_by_side([Some(&host.subkeys), Some(&boxed.subkeys)]) {
                if let [Some(host), Some(boxed)] = sides {
                    settle(base.subkeys.entry(name.clone()).or_default(), host, boxed);
                }
            }
        }
        settle(&mut self.top, &host.top, &boxed.top);
    }
}
