//! Starting commands in a sandbox, and handing them to its tracer. This is the supervisor's half; `exec` is the other.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cordon_base::{Context, Diagnostic, OrLog, Result};
use cordon_boxfs::CopyUpHelper;
use cordon_confine::seccomp::Filter;
use cordon_supervisor::command::CommandChannel;
use cordon_supervisor::{OpenedTerminal, Stdio, TerminalFeed};
use cordon_sys::channel::Channel;
use cordon_sys::command::CommandSpec;

use crate::exec::Spawn;
use crate::init::{InitChannel, Order};
use crate::tracer::receive_pid;
use crate::{BoxRoot, Interpreter, KillSwitch, PendingCommand, Prelude, Tracer};

pub struct Spawner {
    pub tracer: Option<Box<dyn Tracer>>,
    /// The box's filter, and the tracer's own.
    filter: Filter,
    traps: Option<Filter>,
    prelude: Option<Prelude>,
    interpreters: Vec<Interpreter>,
    /// A session leader that waits for the next command.
    spare_session: Option<Channel<Spawn, ()>>,
    /// What the tracer gets of the terminal that was last opened.
    terminal_feed: Option<TerminalFeed>,
    /// If the tracer holds output: that terminal's master, and a pipe to the client.
    held_terminal: Option<[OwnedFd; 2]>,
}

impl Spawner {
    pub fn new(
        tracer: Option<Box<dyn Tracer>>,
        filter: Filter,
        traps: Option<Filter>,
        prelude: Option<Prelude>,
        interpreters: Vec<Interpreter>,
    ) -> Self {
        Self {
            tracer,
            filter,
            traps,
            prelude,
            interpreters,
            spare_session: None,
            terminal_feed: None,
            held_terminal: None,
        }
    }

    /// Starts a session leader while the first client is still getting ready.
    pub fn prepare_session(&mut self, init: &InitChannel) {
        self.spare_session = start_session(init).or_log("start a session ahead of its command");
    }

    /// Ends a leader that is still waiting, since it ignores signals.
    pub fn drop_spare_session(&mut self) {
        self.spare_session = None;
    }

    pub fn open_terminal(&mut self, root: &BoxRoot) -> Result<OpenedTerminal> {
        let master = root.open_terminal().cannot("open a terminal in the box")?;
        let mut opened = OpenedTerminal { master, tap: None, screen: None };
        let Some(tracer) = &self.tracer else { return Ok(opened) };
        let (feed, tap) = TerminalFeed::new().cannot("make a socket")?;
        self.terminal_feed = Some(feed);
        opened.tap = Some(tap);
        if tracer.holds_output() {
            let (screen, into) = io::pipe().cannot("make a pipe")?;
            self.held_terminal = Some([opened.master.try_clone().cannot("open a terminal")?, into.into()]);
            opened.screen = Some(screen.into());
        }
        Ok(opened)
    }

    pub fn spawn(
        &mut self,
        mut command: CommandSpec,
        mut stdio: Stdio,
        init: &InitChannel,
        kill_switch: &KillSwitch,
        helper: Option<&CopyUpHelper>,
    ) -> Result<CommandChannel> {
        let session = match self.spare_session.take() {
            Some(session) => session,
            None => start_session(init).map_err(no_room)?,
        };
        let input_copies = std::mem::take(&mut stdio.input_copies);
        if let Some(tracer) = &mut self.tracer {
            for (number, copy) in input_copies {
                tracer.watch_input(number, stdio.input(number), copy).cannot("watch the command's input")?;
            }
            let [input, output, error] = stdio.streams;
            let routed = tracer.route([output, error], self.held_terminal.take());
            let [output, error] = routed.cannot("hold the command's output")?;
            stdio.streams = [input, output, error];
            let passed = stdio.passed.into_iter().map(|pipe| tracer.route_passed(pipe));
            stdio.passed = passed.collect::<io::Result<_>>().cannot("hold the command's output")?;
        }
        if let Some(prelude) = &self.prelude {
            prelude.set_variables(&mut command);
        }
        let mut descriptors = stdio.descriptors();
        let spawn = Spawn {
            command,
            wiring: stdio.wiring(),
            prelude: self.prelude.as_ref().map(|prelude| prelude.script.clone()),
            interpreters: self.interpreters.clone(),
            is_traced: self.tracer.is_some(),
            traps: self.traps.clone(),
        };
        let Some(tracer) = &mut self.tracer else {
            session.send_with(&spawn, &descriptors).map_err(no_room)?;
            return Ok(session.cast());
        };

        let (socket, far) = UnixStream::pair().cannot("make a socket")?;
        rustix::net::sockopt::set_socket_passcred(&socket, true).cannot("make a socket")?;
        descriptors.push(far.as_fd());
        session.send_with(&spawn, &descriptors).map_err(no_room)?;
        drop(far);
        let socket = OwnedFd::from(socket);
        // If there is no process, its leader reports why.
        if let Some(pid) = receive_pid(&socket).cannot("find the command's process")? {
            tracer.attach(PendingCommand {
                pid,
                argv: spawn.command.argv,
                filter: self.filter.clone(),
                helper: helper.cloned(),
                kill_switch: kill_switch.clone(),
                terminal: self.terminal_feed.take(),
                socket,
            })?;
        }
        Ok(session.cast())
    }
}

fn start_session(init: &InitChannel) -> io::Result<Channel<Spawn, ()>> {
    let (session, far) = Channel::pair()?;
    init.send_with(&Order::StartSession, &[far.as_fd()])?;
    session.with_timeout()
}

fn no_room(error: io::Error) -> Diagnostic {
    Diagnostic::new(format_args!("cannot start the command: {error}"), "the box may be at its --pids quota")
}
