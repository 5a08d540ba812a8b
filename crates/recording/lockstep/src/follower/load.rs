//! The work of exec, for a follower: the kernel would choose the addresses itself.

use std::collections::HashMap;

use cordon_abi::{Args, PAGE, failed, heap};
use cordon_monitor::arch::RegistersExt;
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::layout::{Layout, Mapping, pages};
use cordon_monitor::patches::Patches;
use cordon_monitor::zygote::limit_stack;
use cordon_monitor::{Error, Result};
use cordon_tracee::{Extended, Registers};
use libc::{AT_BASE, AT_ENTRY, AT_PHDR, AT_PHNUM, MAP_FIXED, MAP_GROWSDOWN};

use super::mapping::{Content, map};
use super::process::{Follower, Image};
use crate::band::{Band, Part};
use crate::executable::Executable;
use crate::pointers::PointerMap;
use crate::pool::Pool;

/// What a variant runs.
pub struct Program {
    pub main: Executable,
    pub loader: Option<Executable>,
}

/// The leader, at the end of its exec.
pub struct Template<'a> {
    pub stack: &'a InitialStack,
    pub stack_mapping: &'a Mapping,
    pub stack_limit: u64,
    pub registers: Registers,
    pub extended: &'a Extended,
    pub heap: u64,
    /// What its [`Band`] was made with.
    pub random: u64,
}

/// Makes a follower that is about to run the first instruction of `program`, or of its loader.
pub fn start(variant: usize, program: &Program, leader: &Template, pool: &mut Pool) -> Result<Follower> {
    let leaders = |kind| leader.stack.auxiliary(kind).unwrap_or(0);
    let (main, mut band) = (&program.main, Band::new(variant, leader.random));
    let bias = main.bias(band.place(Part::Program, leaders(AT_PHDR)));
    let loader = program.loader.as_ref().map(|it| (it, it.bias(band.place(Part::Loader, leaders(AT_BASE)))));

    let mut stack = leader.stack.moved_to(band.place(Part::Stack, leader.stack.address()));
    stack.set_auxiliary(AT_PHDR, main.headers_address().wrapping_add(bias));
    stack.set_auxiliary(AT_PHNUM, main.header_count());
    stack.set_auxiliary(AT_ENTRY, main.entry().wrapping_add(bias));
    stack.set_auxiliary(AT_BASE, loader.map_or(0, |(_, bias)| bias));
    stack.set_auxiliary(heap::AT_BASE, band.place_guarded_heap(variant, leaders(heap::AT_BASE)));

    let heap = band.place(Part::Heap, leader.heap);
    let (stopped, cpu) = pool.fork()?;
    let image = Image {
        patches: Patches::avoiding(band.arena.clone()),
        band,
        layout: Layout::default(),
        sites: HashMap::new(),
        has_agent: pool.has_agent(),
        cpu,
        heap: heap..heap,
        pointers: PointerMap::default(),
        program: main.path().into(),
        auxiliary_vector: stack.auxiliary_vector().into(),
    };
    let mut follower = Follower::new(stopped, variant, image);
    for (executable, bias) in [(main, bias)].into_iter().chain(loader) {
        load(&mut follower, executable, bias, pool)?;
    }
    make_stack(&mut follower, main, &stack, leader, pool)?;

    let (first, bias) = loader.unwrap_or((main, bias));
    let (task, _) = follower.task()?;
    task.registers = leader.registers;
    task.registers.set_ip(first.entry().wrapping_add(bias));
    task.registers.set_sp(stack.address());
    task.set_extended(leader.extended)?;
    Ok(follower)
}

fn load(follower: &mut Follower, executable: &Executable, bias: u64, pool: &mut Pool) -> Result<()> {
    for segment in executable.loadable_segments() {
        let address = segment.address.wrapping_add(bias);
        let (start, padding) = (address / PAGE * PAGE, address % PAGE);
        let filled = pages(start, if segment.file_size == 0 { 0 } else { segment.file_size.saturating_add(padding) });
        let zeros = filled.end..pages(start, segment.memory_size.saturating_add(padding)).end;

        let file = (Content::File(executable.source()), segment.offset.wrapping_sub(padding));
        for (range, (content, offset)) in [(&filled, file), (&zeros, (Content::Zeros, 0))] {
            if !range.is_empty() {
                let args = fixed(range.start, range.end - range.start, segment.protection, 0, offset);
                check(map(follower, args, content, pool)?, executable)?;
            }
        }
        if segment.file_size != 0 && segment.memory_size > segment.file_size {
            let end = address.wrapping_add(segment.file_size);
            follower.memory.force(end, &vec![0; filled.end.saturating_sub(end) as usize])?;
        }
    }
    Ok(())
}

fn make_stack(
    follower: &mut Follower,
    program: &Executable,
    stack: &InitialStack,
    leader: &Template,
    pool: &mut Pool,
) -> Result<()> {
    let (leaders, bytes) = (&leader.stack_mapping.range, stack.to_bytes());
    let top = stack.address() + bytes.len() as u64;
    let length = leaders.end - leaders.start.min(leader.stack.address() / PAGE * PAGE);
    limit_stack(follower.tid(), leader.stack_limit)?;
    let args = fixed(top - length, length, program.stack_protection(), MAP_GROWSDOWN, 0);
    check(map(follower, args, Content::Zeros, pool)?, program)?;
    Ok(follower.memory.force(stack.address(), &bytes)?)
}

/// The arguments of an `mmap` at a fixed address.
fn fixed(address: u64, length: u64, protection: i32, flags: i32, offset: u64) -> Args {
    [address, length, protection as u64, (MAP_FIXED | flags) as u64, !0, offset]
}

/// Turns the failure of an `mmap` into an error.
fn check(result: i64, executable: &Executable) -> Result<()> {
    if !failed(result) {
        return Ok(());
    }
    let (path, cause) = (executable.path().escape_ascii(), std::io::Error::from_raw_os_error(-result as i32));
    Err(Error::Variant(format!("cannot load {path} as a variant: {cause}\ncheck that it runs by itself")))
}
