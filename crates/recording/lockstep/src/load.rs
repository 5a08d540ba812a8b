//! The work of exec, for a follower: the kernel would choose the addresses itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cordon_abi::{PAGE, failed, heap};
use cordon_tracee::Register::{Rip, Rsp};
use cordon_tracee::{Extended, Registers};
use libc::*;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use super::band::{Band, Part};
use super::company::{Company, Source};
use super::follower::{Follower, Image};
use super::mapping::Filling;
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::layout::{Mapping, pages};
use cordon_monitor::patches::Patches;
use cordon_monitor::zygote::limit_stack;
use cordon_monitor::{Error, Result};

/// The guard's heap is too large for a band. Its zones are so sparse that this much sets variants apart.
const GUARDED_HEAP_SHIFT: u64 = 1 << 36;

#[derive(Debug)]
pub struct Executable {
    source: Source,
    header: elf::FileHeader64<LE>,
    segments: Vec<elf::ProgramHeader64<LE>>,
    pub interpreter: Option<PathBuf>,
}

/// The leader, at the end of its exec.
pub struct Model<'a> {
    pub start: &'a InitialStack,
    pub registers: Registers,
    pub extended: &'a Extended,
    pub stack: &'a Mapping,
    pub stack_limit: u64,
    pub heap: u64,
    /// What its [`Band`] was made with.
    pub random: u64,
}

impl Executable {
    pub fn parse(source: Source) -> Result<Self> {
        let cache = ReadCache::new(&source.file);
        let parsed = elf::FileHeader64::<LE>::parse(&cache).ok().and_then(|header| {
            let segments = header.program_headers(header.endian().ok()?, &cache).ok()?;
            let interpreter = segments.iter().find_map(|segment| segment.interpreter(LE, &cache).ok()?);
            let runs =
                header.e_machine(LE) == elf::EM_X86_64 && matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN);
            runs.then(|| (*header, segments.to_vec(), interpreter.map(|path| OsStr::from_bytes(path).into())))
        });
        let Some((header, segments, interpreter)) = parsed else {
            return Err(Error::Variant(format!(
                "{} is not an executable for x86-64\ngive --variant a compiled program, and not a script",
                source.path.escape_ascii()
            )));
        };
        Ok(Self { source, header, segments, interpreter })
    }

    pub fn path(&self) -> &[u8] {
        &self.source.path
    }

    pub fn is_position_independent(&self) -> bool {
        self.header.e_type(LE) == elf::ET_DYN
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &elf::ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// What is added to its addresses, if it is to start at `address`.
    fn bias(&self, address: u64) -> u64 {
        let alignments = self.segments(elf::PT_LOAD).map(|it| it.p_align(LE)).filter(|it| it.is_power_of_two());
        let start = self.segments(elf::PT_LOAD).map(|it| it.p_vaddr(LE)).min().unwrap_or(0);
        let bias = address.wrapping_sub(start / PAGE * PAGE) & !(alignments.fold(PAGE, u64::max) - 1);
        if self.is_position_independent() { bias } else { 0 }
    }

    /// The address of its program headers.
    fn headers(&self) -> u64 {
        let within = |it: &elf::ProgramHeader64<LE>| {
            let offset = self.header.e_phoff(LE).checked_sub(it.p_offset(LE))?;
            (offset < it.p_filesz(LE)).then(|| it.p_vaddr(LE).wrapping_add(offset))
        };
        self.segments(elf::PT_LOAD).find_map(within).unwrap_or(0)
    }

    fn stack_protection(&self) -> i32 {
        let is_executable = self.segments(elf::PT_GNU_STACK).any(|it| it.p_flags(LE) & elf::PF_X != 0);
        PROT_READ | PROT_WRITE | if is_executable { PROT_EXEC } else { 0 }
    }
}

impl Follower {
    /// A variant that is about to run the first instruction of `program`, or of its `loader`.
    pub fn start(
        variant: usize,
        (program, loader): (&Executable, Option<&Executable>),
        model: &Model,
        company: &mut Company,
    ) -> Result<Self> {
        let (mut band, theirs) = (Band::new(variant, model.random), |kind| model.start.auxiliary(kind).unwrap_or(0));
        let bias = program.bias(band.place(Part::Program, theirs(AT_PHDR)));
        let loader = loader.map(|loader| (loader, loader.bias(band.place(Part::Loader, theirs(AT_BASE)))));
        let entry = |(it, bias): (&Executable, u64)| it.header.e_entry(LE).wrapping_add(bias);

        let mut start = model.start.moved_to(band.place(Part::Stack, model.start.address()));
        start.set_auxiliary(AT_PHDR, program.headers().wrapping_add(bias));
        start.set_auxiliary(AT_PHNUM, program.segments.len() as u64);
        start.set_auxiliary(AT_ENTRY, entry((program, bias)));
        start.set_auxiliary(AT_BASE, loader.map_or(0, |(_, bias)| bias));
        start.set_auxiliary(heap::AT_BASE, theirs(heap::AT_BASE) + variant as u64 * GUARDED_HEAP_SHIFT);

        let heap = band.place(Part::Heap, model.heap);
        let image = Image {
            patches: Patches::avoiding(band.arena.clone()),
            band,
            layout: Default::default(),
            sites: Default::default(),
            has_agent: company.has_agent,
            heap: heap..heap,
            tokens: Default::default(),
            program: program.path().into(),
            auxiliary_vector: start.auxiliary_vector().into(),
        };
        let mut follower = Self::new(company.recruit()?, variant, image);
        for (executable, bias) in [(program, bias)].into_iter().chain(loader) {
            follower.load(executable, bias, company)?;
        }
        follower.make_stack(program, &start, model, company)?;

        let (task, _) = follower.task()?;
        task.registers = model.registers;
        (task.registers[Rip], task.registers[Rsp]) = (entry(loader.unwrap_or((program, bias))), start.address());
        task.set_extended(model.extended)?;
        Ok(follower)
    }

    fn load(&mut self, executable: &Executable, bias: u64, company: &mut Company) -> Result<()> {
        for segment in executable.segments(elf::PT_LOAD) {
            let rights = [(elf::PF_R, PROT_READ), (elf::PF_W, PROT_WRITE), (elf::PF_X, PROT_EXEC)];
            let protection = rights.iter().filter(|(flag, _)| segment.p_flags(LE) & flag != 0).map(|it| it.1).sum();
            let address = segment.p_vaddr(LE).wrapping_add(bias);
            let (start, lead) = (address / PAGE * PAGE, address % PAGE);
            let (stored, whole) = (segment.p_filesz(LE), segment.p_memsz(LE));
            let filled = pages(start, if stored == 0 { 0 } else { stored.saturating_add(lead) });
            let zeros = filled.end..pages(start, whole.saturating_add(lead)).end;

            let file = (Filling::File(&executable.source), segment.p_offset(LE).wrapping_sub(lead));
            for (range, (filling, offset)) in [(&filled, file), (&zeros, (Filling::Zeros, 0))] {
                if !range.is_empty() {
                    let args = fixed(range.start, range.end - range.start, protection, 0, offset);
                    check(self.map(args, filling, company)?, executable)?;
                }
            }
            if stored != 0 && whole > stored {
                let end = address.wrapping_add(stored);
                self.memory.force(end, &vec![0; filled.end.saturating_sub(end) as usize])?;
            }
        }
        Ok(())
    }

    fn make_stack(
        &mut self,
        program: &Executable,
        start: &InitialStack,
        model: &Model,
        company: &mut Company,
    ) -> Result<()> {
        let (theirs, top) = (&model.stack.range, start.address() + start.to_bytes().len() as u64);
        let length = theirs.end - theirs.start.min(model.start.address() / PAGE * PAGE);
        limit_stack(self.tid, model.stack_limit)?;
        let args = fixed(top - length, length, program.stack_protection(), MAP_GROWSDOWN, 0);
        check(self.map(args, Filling::Zeros, company)?, program)?;
        Ok(self.memory.force(start.address(), &start.to_bytes())?)
    }
}

fn fixed(address: u64, length: u64, protection: i32, flags: i32, offset: u64) -> [u64; 6] {
    [address, length, protection as u64, (MAP_FIXED | flags) as u64, !0, offset]
}

fn check(result: i64, executable: &Executable) -> Result<()> {
    if !failed(result) {
        return Ok(());
    }
    let (path, cause) = (executable.path().escape_ascii(), std::io::Error::from_raw_os_error(-result as i32));
    Err(Error::Variant(format!("cannot load {path} as a variant: {cause}\ncheck that it runs by itself")))
}
