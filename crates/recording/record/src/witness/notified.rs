//! Holding the agent's records of new files and modes to the listener's notices; see [`crate::notices`].

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use cordon_abi::agent::{Record, notified};
use cordon_abi::failed;
use cordon_log::schema::{Event, Fact, Subject, Testimony};
use cordon_monitor::{Result, now};
use cordon_tracee::{Doing, Tid};
use cordon_witness::{Doubt, Files, Findings, Span};
use parking_lot::Mutex;

use crate::files::contents::Contents;
use crate::files::descriptors::Descriptors;
use crate::files::open_file::{FileStatus, OpenFile, read_at};
use crate::ids::TaskIds;
use crate::notices::board::{Board, Change, Notice};

/// The most notices that may wait for their records.
const MOST_WAITING: usize = 1024;
/// How much is quoted of a file that was made unlogged.
const EXCERPT: u64 = 512;

/// What it takes to look at the result of a notified syscall.
pub struct Inspector<'a> {
    pub contents: &'a mut Contents,
    pub files: &'a mut Files,
    pub findings: &'a mut Findings,
}

#[derive(Debug)]
struct Waiting {
    notice: Notice,
    /// The file that it made or changed, as that was once the syscall had ended. The outer `None` is "not yet known".
    result: Option<Option<OpenFile>>,
}

/// The notices that no record has claimed yet, oldest first for each task.
#[derive(Debug, Default)]
pub struct Notified {
    pub board: Arc<Mutex<Board>>,
    waiting: HashMap<Tid, VecDeque<Waiting>>,
}

impl Notified {
    fn collect(&mut self) {
        for (tid, notice) in self.board.lock().take() {
            self.waiting.entry(tid).or_default().push_back(Waiting { notice, result: None });
        }
    }

    /// Lets the listener post as many notices as there is room to watch files.
    pub fn renew_room(&mut self, files: &Files) {
        let waiting = self.waiting.values().map(VecDeque::len).sum();
        self.board.lock().set_room(files.room().min(MOST_WAITING).saturating_sub(waiting));
    }

    /// The tasks that may be in a notified syscall at this moment.
    pub fn unfinished(&mut self) -> Vec<Tid> {
        self.collect();
        let has_unknown = |queue: &VecDeque<Waiting>| queue.iter().any(|waiting| waiting.result.is_none());
        self.waiting.iter().filter(|(_, queue)| has_unknown(queue)).map(|(tid, _)| *tid).collect()
    }

    /// Looks at the results of a task that is stopped, before another task can change them.
    pub fn inspect(&mut self, task: TaskIds, inspector: &mut Inspector) -> Result<()> {
        self.collect();
        let mut queue = self.waiting.get_mut(&task.tid).into_iter().flatten();
        queue.try_for_each(|waiting| waiting.inspect(task, inspector).map(drop))
    }

    /// Takes the record of a notified syscall, and adds to its event what the listener saw. Returns false if no such
    /// syscall was made.
    pub fn claim(
        &mut self,
        task: TaskIds,
        record: &Record,
        descriptors: &mut Descriptors,
        event: &mut Event,
        inspector: &mut Inspector,
    ) -> Result<bool> {
        let call = notified(record.number, &record.args).map(|args| (record.number, args));
        let mut waiting = loop {
            let Some(mut waiting) = self.next(task.tid) else { return Ok(false) };
            if call == Some((waiting.notice.number, waiting.notice.args)) {
                break waiting;
            }
            waiting.judge_unlogged(task, None, inspector)?;
        };
        let is_true = match &waiting.notice.change {
            Change::Mode { file, list } => {
                event.notes.extend(list.map(|bits| Fact::Permissions(bits).into()));
                record.result == 0 && descriptors.status(file.fd).is_some_and(|status| status.id == file.status.id)
            }
            Change::Creation(new) => {
                if failed(record.result) {
                    return waiting.judge_unlogged(task, Some(Doubt::FailedOpen), inspector).map(|()| true);
                }
                event.note(Fact::Path(new.path.clone()));
                let made = waiting.inspect(task, inspector)?.zip(u32::try_from(record.result).ok());
                if let Some((file, fd)) = made {
                    event.note(Fact::Descriptor(file.status.describe(fd, file.path())));
                    descriptors.opened_by_agent(fd, FileStatus { size: 0, ..file.status });
                }
                made.is_some()
            }
        };
        if !is_true {
            waiting.judge_unlogged(task, None, inspector)?;
        }
        Ok(is_true)
    }

    /// Judges the notices of a task whose agent can log them no more.
    pub fn close(&mut self, task: TaskIds, doubt: Option<Doubt>, inspector: &mut Inspector) -> Result<()> {
        while let Some(mut waiting) = self.next(task.tid) {
            waiting.judge_unlogged(task, doubt, inspector)?;
        }
        Ok(())
    }

    /// Forgets a task that has gone. Only one that was killed has notices left.
    pub fn forget(&mut self, tid: Tid) {
        self.board.lock().forget(tid);
        self.collect();
        self.waiting.remove(&tid);
    }

    fn next(&mut self, tid: Tid) -> Option<Waiting> {
        if !self.waiting.contains_key(&tid) {
            self.collect();
        }
        let queue = self.waiting.get_mut(&tid)?;
        let first = queue.pop_front();
        if queue.is_empty() {
            self.waiting.remove(&tid);
        }
        first
    }
}

impl Waiting {
    /// The file that the syscall has made or changed, if it has. A new one is watched from then on.
    fn inspect(&mut self, task: TaskIds, inspector: &mut Inspector) -> Result<Option<&OpenFile>> {
        let result = match (self.result.take(), &self.notice.change) {
            (Some(known), _) => known,
            (None, Change::Mode { file, .. }) => {
                Some(file.again()?).filter(|now| (now.status.mode ^ file.status.mode) & 0o777 != 0)
            }
            (None, Change::Creation(new)) => {
                let made = new.directory.beneath(Path::new(new.name()))?.filter(|file| file.status.is_regular());
                if let Some(file) = &made {
                    let span = Span { pid: task.inner_pid, tid: task.inner_tid, from: now(), ..Span::default() };
                    inspector.contents.account_for(file.status.id);
                    inspector
                        .files
                        .add(file.status.id, file.as_fd(), 0, span, inspector.findings)
                        .doing("watch a file")?;
                }
                made
            }
        };
        Ok(self.result.insert(result).as_ref())
    }

    /// Testifies to any result of a syscall that the log does not have as done. An honest agent leaves out only those
    /// that had none.
    fn judge_unlogged(&mut self, task: TaskIds, doubt: Option<Doubt>, inspector: &mut Inspector) -> Result<()> {
        let is_new = matches!(self.notice.change, Change::Creation(_));
        if let Some(file) = self.inspect(task, inspector)? {
            let readable = file.reopen().ok().filter(|_| is_new);
            let excerpt = readable.map_or(Ok(Vec::new()), |readable| read_at(&readable, 0, EXCERPT))?;
            let testimony = Testimony { name: file.path(), pid: task.inner_pid, excerpt, ..Testimony::default() };
            inspector.findings.add(Subject::Change, doubt, testimony);
        }
        Ok(())
    }
}
