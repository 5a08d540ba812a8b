//! Giving followers to a program that the leader has started.

use std::path::Path;

use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::random::random_word;
use cordon_monitor::{Error, Result};
use cordon_record::lockstep::{Contents, Leader, OpenFile};
use cordon_tracee::{Tid, procfs};
use rustix::io::Errno;

use crate::band::Band;
use crate::executable::Executable;
use crate::follower::load::{self, Program, Template};
use crate::generators::Generators;
use crate::options::Rules;
use crate::pool::Pool;
use crate::set::FollowerSet;
use crate::source::Source;

/// The differently built programs that are the variants, if they are, with the leader's first. They are opened at the
/// first exec of the run.
#[derive(Default)]
pub struct Builds(Option<Vec<OpenFile>>);

impl Builds {
    /// What the variants run when the leader has started `program`: one for each, or else one for all.
    pub fn programs_for(
        &mut self,
        leader: &Leader,
        program: &OpenFile,
        rules: &Rules,
        contents: &mut Contents,
    ) -> Result<Vec<Program>> {
        let (tid, is_first) = (leader.ids().tid, self.0.is_none());
        let builds = match &mut self.0 {
            Some(builds) => builds,
            none => none.insert(rules.builds.iter().map(|path| open(tid, path)).collect::<Result<_>>()?),
        };
        // A program that runs itself again stays the variant that it was.
        let uses_builds = builds.first().is_some_and(|first| is_first || first.status.id == program.status.id);
        let files = if uses_builds { &builds[..] } else { std::slice::from_ref(program) };
        let programs = files.iter().map(|file| with_loader(tid, file, contents)).collect::<Result<Vec<_>>>()?;

        // One build may be at a fixed address, since no other variant is then there.
        let mut fixed = programs.iter().filter(|program| !program.main.is_position_independent());
        if let Some(program) = fixed.nth(usize::from(uses_builds)) {
            leader.warn(&format!(
                "{} is not position-independent, so its own code and data are at the same addresses in each variant\n\
                 build it with -fPIE -pie",
                program.main.path().escape_ascii()
            ));
        }
        Ok(programs)
    }
}

/// Opens a program by its name in the box of the task `tid`.
fn open(tid: Tid, path: &Path) -> Result<OpenFile> {
    let file = OpenFile::by_name(tid, None, path, true)?.filter(|file| file.status.is_regular());
    file.ok_or_else(|| Error::Variant(format!("the box has no program {path:?} for a variant to run\ncheck the path")))
}

fn with_loader(tid: Tid, file: &OpenFile, contents: &mut Contents) -> Result<Program> {
    let main = Executable::parse(Source::new(file, true, contents)?)?;
    let loader = match main.interpreter() {
        Some(path) => Some(Executable::parse(Source::new(&open(tid, path)?, true, contents)?)?),
        None => None,
    };
    Ok(Program { main, loader })
}

/// Starts a follower for each of the other `variants`, in the state that exec has left the leader in.
pub fn start_followers(
    leader: &mut Leader,
    stack: &InitialStack,
    programs: &[Program],
    variants: usize,
    generators: &mut Generators,
    pool: &mut Pool,
) -> Result<FollowerSet> {
    let tid = leader.ids().tid;
    let (random, extended) = (random_word()?, leader.stopped().extended()?);
    let stack_mapping = leader.layout().iter().find(|it| it.grows_down);
    let template = Template {
        stack,
        stack_mapping: stack_mapping.ok_or_else(|| procfs::explain(tid, "find a new stack", Errno::FAULT))?,
        stack_limit: procfs::stack_limit(tid)?,
        registers: *leader.registers(),
        extended: &extended,
        heap: leader.heap_end(),
        random,
    };
    let program_of = |variant: usize| programs.get(variant).unwrap_or(&programs[0]);
    let start = |variant| {
        let mut follower = load::start(variant, program_of(variant), &template, pool)?;
        generators.wrap(program_of(variant).main.source(), &mut follower)?;
        Ok(follower)
    };
    let followers = (1..variants).map(start).collect::<Result<_>>()?;
    generators.wrap(program_of(0).main.source(), &mut leader.patcher())?;
    let band = Band::new(0, random);
    leader.reserve(band.arena.clone());
    Ok(FollowerSet::new(followers, band, leader.ids(), extended))
}
