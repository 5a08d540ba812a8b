//! Processes and threads.

use std::ops::Range;

use super::File;
use crate::object::Object;
use crate::{AddressSpace, Result, View};

const LONGEST_COMMAND: u64 = 4096;
const MAX_FILES: u64 = 1 << 16;
const AT_EXECFN: u64 = 31;

/// A thread. The first of a process's stands for the process.
#[derive(Clone, Copy)]
pub struct Task<'a>(Object<'a>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub uid: u32,
    pub euid: u32,
    pub gid: u32,
    pub egid: u32,
    /// The effective set.
    pub capabilities: u64,
}

/// One of a process's mappings.
pub struct Area<'a> {
    pub range: Range<u64>,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: i32,
    /// The file that is mapped, with the offset in it.
    pub file: Option<(File<'a>, u64)>,
}

impl View<'_> {
    /// The processes on the task list.
    pub fn processes(&self) -> Result<Vec<Task<'_>>> {
        let head = self.variable("task_struct", "init_task")?.at("tasks")?;
        Ok(head.list("task_struct", "tasks")?.into_iter().map(Task).collect())
    }

    /// Every thread that has a number, whether or not the task list leads to it.
    pub fn threads(&self) -> Result<Vec<Task<'_>>> {
        let mut threads = Vec::new();
        for (_, pid) in self.variable("pid_namespace", "init_pid_ns")?.at("idr.idr_rt")?.xarray()? {
            // The first of its lists is of the thread whose own number it is.
            let own = self.object("pid", pid)?.at("tasks")?.index(0)?.follow("first")?;
            threads.extend(own.map(|link| link.container("task_struct", "pid_links")).transpose()?.map(Task));
        }
        Ok(threads)
    }

    /// Whether the kernel is in the middle of adding or removing a task, so that its lists may disagree.
    pub fn is_changing_tasks(&self) -> Result<bool> {
        Ok(self.variable("qrwlock", "tasklist_lock")?.number("wlocked")? != 0)
    }
}

impl<'a> Task<'a> {
    /// Returns the address of its `task_struct`.
    pub fn address(self) -> u64 {
        self.0.address
    }

    /// Returns the id of its process.
    pub fn pid(self) -> Result<u32> {
        Ok(self.0.number("tgid")? as u32)
    }

    pub fn name(self) -> Result<String> {
        self.0.text("comm")
    }

    pub fn process(self) -> Result<Self> {
        Ok(self.0.follow("group_leader")?.map_or(self, Self))
    }

    pub fn children(self) -> Result<Vec<Self>> {
        Ok(self.0.at("children")?.list("task_struct", "sibling")?.into_iter().map(Self).collect())
    }

    pub fn is_on_cpu(self) -> Result<bool> {
        Ok(self.0.number("on_cpu")? != 0)
    }

    /// How often it has left the CPU.
    pub fn switches(self) -> Result<u64> {
        Ok(self.0.number("nvcsw")?.wrapping_add(self.0.number("nivcsw")?))
    }

    /// Its registers as it last entered the kernel, in the order of `pt_regs`.
    pub fn user_registers(self) -> Result<Option<[u64; 21]>> {
        const STACK: u64 = 16 << 10;
        const USER_CODE: (usize, u64) = (17, 0x33);
        let top = self.0.number("stack")?.wrapping_add(STACK);
        let read = |end: u64| self.0.view.space.array::<{ 8 * 21 }>(end.wrapping_sub(8 * 21)).ok();
        // A kernel that is built for FRED leaves two words above them.
        let places = [top, top.wrapping_sub(16)].into_iter().filter_map(read);
        let mut frames =
            places.map(|bytes| std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index])));
        Ok(frames.find(|frame: &[u64; 21]| frame[USER_CODE.0] & 0xffff == USER_CODE.1))
    }

    pub fn credentials(self) -> Result<Credentials> {
        let id = |path| self.0.number(path).map(|id| id as u32);
        let (uid, euid, gid, egid) = (id("cred.uid")?, id("cred.euid")?, id("cred.gid")?, id("cred.egid")?);
        Ok(Credentials { uid, euid, gid, egid, capabilities: self.0.number("cred.cap_effective")? })
    }

    /// What threads that share their memory have in common. A kernel thread has none, and nor has one that is ending.
    pub fn memory_id(self) -> Result<Option<u64>> {
        Ok(self.0.follow("mm")?.map(|mm| mm.address))
    }

    pub fn memory(self) -> Result<AddressSpace<'a>> {
        let space = &self.0.view.space;
        Ok(space.rooted_at(space.translate(self.0.number("mm.pgd")?)?))
    }

    pub fn areas(self) -> Result<Vec<Area<'a>>> {
        let area = |address| {
            let area = self.0.view.object("vm_area_struct", address)?;
            let offset = area.number("vm_pgoff")?.wrapping_mul(crate::PAGE);
            Ok(Area {
                range: area.number("vm_start")?..area.number("vm_end")?,
                protection: area.number("vm_flags")? as i32 & 7,
                file: area.follow("vm_file")?.map(|file| (File(file), offset)),
            })
        };
        self.0.at("mm.mm_mt")?.maple_tree()?.into_iter().map(area).collect()
    }

    /// The executable that the kernel mapped, which for a script is its interpreter.
    pub fn program(self) -> Result<Option<File<'a>>> {
        self.0.follow("mm")?.map_or(Ok(None), |mm| Ok(mm.follow("exe_file")?.map(File)))
    }

    /// The name that was given to exec. It is in the process's own memory, which the process can change.
    pub fn invoked_as(self) -> Result<Option<String>> {
        let vector = self.0.at("mm.saved_auxv")?.words()?;
        let address = vector.as_chunks().0.iter().find(|[kind, _]| *kind == AT_EXECFN).map(|[_, address]| *address);
        let memory = self.memory()?;
        Ok(address.and_then(|address| memory.text(address, LONGEST_COMMAND as usize).ok()))
    }

    pub fn arguments(self) -> Result<Vec<String>> {
        let (start, end) = (self.0.number("mm.arg_start")?, self.0.number("mm.arg_end")?);
        let bytes = self.memory()?.bytes(start..end.min(start.saturating_add(LONGEST_COMMAND)))?;
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').split('\0').map(str::to_owned).collect())
    }

    /// Lists its open files, each with its descriptor.
    pub fn files(self) -> Result<Vec<(u32, File<'a>)>> {
        let Some(table) = self.0.follow("files")? else { return Ok(Vec::new()) };
        let (start, count) = (table.number("fdt.fd")?, table.number("fdt.max_fds")?.min(MAX_FILES));
        let pointers = self.0.view.table(start, count, 8)?.into_iter().map(|(_, bytes)| u64::from_le_bytes(bytes));
        let open = (0..).zip(pointers).filter(|(_, file)| *file != 0);
        open.map(|(descriptor, file)| Ok((descriptor, File(self.0.view.object("file", file)?)))).collect()
    }
}
