//! Open files: their names, and what the page cache has of them.

use super::sockets;
use crate::object::Object;
use crate::{Error, PAGE, Result};

/// More folders and mounts than this are a loop, or a program's attempt to hide its name.
const DEEPEST: usize = 4096;
const LONGEST_PART: usize = 255;

const KIND: u64 = 0o170000;
const SOCKET: u64 = 0o140000;
const FIFO: u64 = 0o010000;

#[derive(Clone, Copy)]
pub struct File<'a>(pub(super) Object<'a>);

impl File<'_> {
    /// Much as its link in /proc would say or, for a socket, its protocol and ends.
    pub fn name(self) -> Result<String> {
        let (inode, entry) = (self.0.at("f_inode")?, self.0.at("f_path.dentry")?);
        let is_in_no_folder = entry.number("d_parent")? == entry.value()?;
        Ok(match inode.number("i_mode")? & KIND {
            SOCKET if is_in_no_folder => {
                sockets::describe(self.0.view.object("socket", self.0.number("private_data")?)?)?
            }
            FIFO if is_in_no_folder => format!("pipe:[{}]", inode.number("i_ino")?),
            _ if self.is_deleted()? => format!("{} (deleted)", self.path()?),
            _ => self.path()?,
        })
    }

    pub fn is_deleted(self) -> Result<bool> {
        Ok(self.0.number("f_inode.i_nlink")? == 0)
    }

    /// From the root of its mounts, whatever root its process has. Of one that is too deep, the end.
    pub fn path(self) -> Result<String> {
        let view = self.0.view;
        let mut mount = view.object("vfsmount", self.0.number("f_path.mnt")?)?.container("mount", "mnt")?;
        let mut entry = view.object("dentry", self.0.number("f_path.dentry")?)?;
        let mut parts = Vec::new();
        for _ in 0..DEEPEST {
            if entry.address == mount.number("mnt.mnt_root")? {
                let Some(outer) = mount.follow("mnt_parent")?.filter(|it| it.address != mount.address) else { break };
                (entry, mount) = (mount.follow("mnt_mountpoint")?.ok_or(Error::Unmapped(0))?, outer);
                continue;
            }
            parts.push(view.space.text(entry.number("d_name.name")?, LONGEST_PART)?);
            match entry.follow("d_parent")? {
                Some(parent) if parent.address != entry.address => entry = parent,
                _ => break,
            }
        }
        parts.reverse();
        Ok(format!("/{}", parts.join("/")))
    }

    pub fn size(self) -> Result<u64> {
        self.0.number("f_inode.i_size")
    }

    /// Shows `visit` each page that is in the page cache, with its offset.
    pub fn cached(self, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        let view = self.0.view;
        let variable = |name| view.kernel.address(name).and_then(|address| view.space.word(address));
        let (first_page, direct_map) = (variable("vmemmap_base")?, variable("page_offset_base")?);
        for (index, folio) in self.0.at("f_mapping.i_pages")?.xarray()? {
            let folio = view.object("folio", folio)?;
            let frame = folio.address.wrapping_sub(first_page) / folio.cast("page")?.size().max(1);
            for page in 0..pages_in(folio)? {
                let address = direct_map.wrapping_add(frame.wrapping_add(page).wrapping_mul(PAGE));
                visit(index.wrapping_add(page).wrapping_mul(PAGE), &view.space.array::<{ PAGE as usize }>(address)?);
            }
        }
        Ok(())
    }
}

fn pages_in(folio: Object) -> Result<u64> {
    const MOST: u64 = 512;
    // The page after the first of several points back to it.
    let second = folio.view.object("page", folio.address.wrapping_add(folio.cast("page")?.size()))?;
    let is_large = second.number("compound_head") == Ok(folio.address | 1);
    Ok(if is_large { folio.number("_folio_nr_pages")?.min(MOST) } else { 1 })
}
