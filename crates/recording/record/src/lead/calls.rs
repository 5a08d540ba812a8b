//! Having the followers do what the leader's calls have done.

use std::os::unix::fs::FileExt;

use cordon_abi::{Role, errno, failed, nr, outputs};
use cordon_tracee::procfs;
use libc::{CLONE_PARENT_SETTID, CLONE_PIDFD, MAP_32BIT, MAP_FIXED, MAP_FIXED_NOREPLACE, O_RDWR, PROT_EXEC};

use crate::calls::{Pending, Verdict};
use crate::descriptors::{Open, read_at};
use crate::space::Space;
use crate::step::Step;
use crate::task::Task;
use cordon_lockstep::Source;
use cordon_lockstep::band::{Band, is_alike};
use cordon_lockstep::follower::Follower;
use cordon_lockstep::load::{Executable, Model};
use cordon_lockstep::mapping::{Filling, placed};
use cordon_lockstep::outcome::{LISTED_RANGE, Outcome};
use cordon_lockstep::troupe::Troupe;
use cordon_monitor::arch::emulate::random;
use cordon_monitor::arch::functions;
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::patches::Patches;
use cordon_monitor::{Error, Result};

impl Step<'_, '_> {
    /// At the end of an exec.
    pub fn begin_followers(&mut self, program: &Open, start: &InitialStack, is_first: bool) -> Result<()> {
        let Some(rules) = self.run.company.as_ref().map(|company| company.rules.clone()) else { return Ok(()) };
        if is_first {
            self.run.builds = rules.builds.iter().map(|path| self.open_for_variant(path)).collect::<Result<_>>()?;
        }
        // A program that runs itself again stays the variant that it was.
        let builds = std::mem::take(&mut self.run.builds);
        let are_built = builds.first().is_some_and(|first| is_first || first.status.id == program.status.id);
        let programs = if are_built { Vec::from_iter(&builds) } else { vec![program] };
        let programs = programs.into_iter().map(|it| self.with_loader(it)).collect::<Result<Vec<_>>>();
        self.run.builds = builds;
        let programs = programs?;

        let fixed = programs.iter().filter(|(program, _)| !program.is_position_independent());
        if let Some((program, _)) = fixed.clone().nth(usize::from(are_built)) {
            self.run.warn_once(format!(
                "{} is not position-independent, so its own code and data are at the same addresses in each variant\n\
                 build it with -fPIE -pie",
                program.path().escape_ascii()
            ));
        }

        let (random, extended) = (random()?, self.stopped.extended()?);
        let stack = self.space.layout.iter().find(|it| it.grows_down);
        let stack =
            stack.ok_or_else(|| procfs::explain(self.task.tid, "find a new stack", rustix::io::Errno::FAULT))?;
        let (registers, stack_limit) = (self.stopped.registers, procfs::stack_limit(self.task.tid)?);
        let model =
            Model { start, registers, extended: &extended, stack, stack_limit, heap: self.space.heap_end, random };
        let Some(company) = &mut self.run.company else { return Ok(()) };
        let follower = |variant| {
            let (program, loader) = programs.get(variant).unwrap_or(&programs[0]);
            Follower::start(variant, (program, loader.as_ref()), &model, company)
        };
        let (followers, band) = ((1..rules.count).map(follower).collect::<Result<_>>()?, Band::new(0, random));
        self.space.patches = Patches::avoiding(band.arena.clone());
        let troupe = self.space.troupe.insert(Troupe::new(followers, band, self.task.as_lead(), extended));
        company.enrol(self.task.stream, troupe);
        Ok(())
    }

    fn open_for_variant(&self, path: &std::path::Path) -> Result<Open> {
        self.open_named(None, path, true)?.filter(|file| file.status.is_regular()).ok_or_else(|| {
            Error::Variant(format!("the box has no program {path:?} for a variant to run\ncheck the path"))
        })
    }

    fn with_loader(&mut self, program: &Open) -> Result<(Executable, Option<Executable>)> {
        let program = Executable::parse(self.source(program, true)?)?;
        let loader = program.interpreter.as_ref().map(|path| self.open_for_variant(path)).transpose()?;
        Ok((program, loader.map(|loader| Executable::parse(self.source(&loader, true)?)).transpose()?))
    }

    fn source(&mut self, open: &Open, is_code: bool) -> Result<Source> {
        let content = self.run.contents.snapshot(open)?.hash;
        let file = open.reopen()?;
        // It may be made executable later, when the file is no longer at hand.
        let is_code = is_code || functions::is_loadable(&read_at(&file, 0, functions::HEADER)?);
        let sites = if is_code { self.run.contents.sites(content)? } else { [].into() };
        Ok(Source { file, version: (open.status.id, open.status.changed), path: open.path(), content, sites })
    }

    /// The child has a `space` if it does not share its parent's.
    pub fn spawn_followers(&mut self, child: &Task, flags: u64, space: Option<&mut Space>) -> Result<()> {
        let Some((company, troupe)) = self.run.company.as_mut().zip(self.space.troupe.as_mut()) else { return Ok(()) };
        let tells = flags as i32 & (CLONE_PARENT_SETTID | CLONE_PIDFD) != 0;
        let told = self.task.call.as_ref().filter(|_| tells).map(|call| self.space.memory.bytes(call.args[2], 4));
        if let Some((space, troupe)) = space.zip(troupe.spawn(child.as_lead(), flags, &told.unwrap_or_default())?) {
            company.enrol(child.stream, space.troupe.insert(troupe));
        }
        Ok(())
    }

    /// Places the leader's mappings as the followers' are placed, and warns of those that lockstep does not cover.
    pub fn prepare_for_followers(&mut self, call: &mut Pending) -> Result<Verdict> {
        let Some(troupe) = &self.space.troupe else { return Ok(Verdict::Go) };
        let args = placed(call.number, self.stopped.registers.args(), &self.space.layout, &troupe.band.arena);
        self.stopped.registers.set_args(&args);
        if call.number == nr::semctl && args[2] as u8 == libc::GETALL as u8 {
            // Only the kernel knows how much it writes, and what lies beyond is each variant's own.
            self.run
                .warn_once("semctl with GETALL cannot run in lockstep, so the program was told that it failed".into());
            return Ok(Verdict::fail(libc::EINVAL));
        }
        if call.number != nr::mmap {
            return Ok(Verdict::Go);
        }
        let flags = args[3] as i32;
        let insists = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT) != 0;
        if insists && is_alike(args[0]) && self.space.layout.at(args[0]).is_none() {
            self.run
                .warn_once("a program has mapped memory at a fixed address, which is the same in each variant".into());
        }
        let written = call.traffic.source.as_ref().filter(|it| flags & libc::MAP_SHARED != 0 && it.access() == O_RDWR);
        if let Some(path) = written.map(Open::path).filter(|path| !path.ends_with(b" (deleted)")) {
            let path = path.escape_ascii();
            self.run
                .warn_once(format!("what a program stores to its mapping of {path} is not compared between variants"));
        }
        Ok(Verdict::Go)
    }

    /// Whether a file is the list of the task's own mappings, of which each variant needs its own.
    pub fn lists_mappings(&self, open: &Open) -> bool {
        let is_own =
            |path: Vec<u8>| path.starts_with(format!("/proc/{}/", self.task.pid).as_bytes()) && path.ends_with(b"maps");
        self.space.troupe.is_some() && open.status.is_regular() && open.status.size == 0 && is_own(open.path())
    }

    /// `offset` is where in a file the call moved data.
    pub fn share_outcome(&mut self, call: &Pending, result: i64, offset: Option<u64>) -> Result<()> {
        if call.is_own || self.space.troupe.is_none() {
            return Ok(());
        }
        let call = call.continues.as_deref().unwrap_or(call);
        let (memory, mut written) = (&self.space.memory, Vec::new());
        // What a call wrote before it ran into bad memory is as good as unwritten.
        if result != errno::result(errno::EFAULT) {
            outputs(&call.shape, &call.args, call.room, Some(result), memory, &mut |_, it| {
                written.push((it.address, memory.read(it)));
            });
        }
        let file = call.traffic.source.as_ref();
        let listed =
            file.zip(offset).filter(|(file, _)| call.shape.position(Role::Sink).is_none() && self.lists_mappings(file));
        let listing = listed.map(|(file, offset)| surroundings(file, offset, result as u64)).transpose()?;

        let is_mapping = matches!(call.number, nr::mmap | nr::shmat) && !failed(result);
        let mapping = is_mapping.then(|| self.space.layout.at(result as u64).cloned()).flatten();
        let frozen = file.zip(mapping.as_ref()).filter(|(_, mapping)| mapping.object().is_none());
        let source = frozen.map(|(file, mapping)| self.source(file, mapping.allows(PROT_EXEC))).transpose()?;
        let mapped = mapping.as_ref().map(|mapping| {
            let object = mapping.object().and_then(|id| Some(Filling::Object(id, self.run.objects.copies(id)?)));
            (mapping, object.or(source.as_ref().map(Filling::File)).unwrap_or(Filling::Zeros))
        });

        let Some((company, troupe)) = self.run.company.as_mut().zip(self.space.troupe.as_mut()) else { return Ok(()) };
        let quarrel = troupe.conclude(&Outcome { args: call.args, result, written, listing, mapped }, company)?;
        self.quarrel(quarrel);
        Ok(())
    }
}

/// What a listing has just before and after a part of it, since a read may end in the midst of an address.
fn surroundings(listing: &Open, offset: u64, length: u64) -> Result<[Vec<u8>; 2]> {
    let (file, before) = (listing.reopen()?, offset.min(LISTED_RANGE as u64));
    let read = |offset: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).map_or(Vec::new(), |()| bytes)
    };
    let first_line: &[u8] = if before == offset { b"\n" } else { b"" };
    Ok([[first_line, &read(offset - before, before)].concat(), read(offset + length, LISTED_RANGE as u64)])
}
