//! The thread that keeps a window like a box's screen, and passes on what the user does in it.

use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use cordon_gate::hold::{Destination, Hold, Piece};
use cordon_sandbox::{Attachment, BoxRoot, Namespaces};
use cordon_sys::netns::SocketMaker;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process};

use crate::frame::Frame;
use crate::input::{Input, InputInjector};
use crate::server::FRAME_FILE;
use crate::window::{NoWindow, Window, WindowEvent};

/// The server is not asked what has changed, so the screen is compared this often: while it is busy, and once idle.
const PERIODS: [Duration; 2] = [Duration::from_millis(25), Duration::from_millis(200)];
const IDLE_AFTER: Duration = Duration::from_secs(2);

pub struct Viewer {
    /// Says whether the window is to be shown. Closing this ends the thread, and with it the window.
    orders: Sender<bool>,
    thread: JoinHandle<()>,
}

impl Viewer {
    pub fn start(
        window: Window,
        root: BoxRoot,
        Namespaces { network, user }: &Namespaces,
        hold: Hold,
    ) -> io::Result<Self> {
        let inside = SocketMaker::new(user.as_ref().map(AsFd::as_fd), Some(network.as_fd()))?;
        let view = View { window, root, inside, hold, injector: None, shown: None, last_active: Instant::now() };
        let (orders, received) = channel();
        // If the desktop goes away, the box goes on without it.
        let thread = std::thread::Builder::new()
            .name("viewer".into())
            .spawn(move || _ = view.run(&received).or_log("keep the box's window"))?;
        Ok(Self { orders, thread })
    }
}

impl Attachment for Viewer {
    fn set_suspended(&self, is_suspended: bool) {
        // The thread has ended if the desktop has gone.
        let _ = self.orders.send(!is_suspended);
    }

    fn detach(self: Box<Self>) -> Vec<String> {
        drop(self.orders);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Vec::new()
    }
}

struct View {
    window: Window,
    root: BoxRoot,
    inside: SocketMaker,
    hold: Hold,
    injector: Option<InputInjector>,
    shown: Option<Frame>,
    last_active: Instant,
}

impl View {
    fn run(mut self, orders: &Receiver<bool>) -> Result<(), NoWindow> {
        let (mut is_shown, mut compared) = (true, Instant::now());
        self.window.set_shown(true)?;
        loop {
            match orders.try_recv() {
                Ok(order) => is_shown = self.window.set_shown(order).map(|()| order)?,
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {}
            }
            if is_shown && compared.elapsed() >= PERIODS[usize::from(self.last_active.elapsed() > IDLE_AFTER)] {
                compared = Instant::now();
                self.refresh()?;
            }
            while let Some(event) = self.window.next_event()? {
                match event {
                    WindowEvent::Input(input) => self.perform(&input),
                    WindowEvent::Uncovered => {
                        if let Some(frame) = &self.shown {
                            self.window.paint(frame, 0..frame.size.height.into())?;
                        }
                    }
                    // This asks the supervisor to stop the box.
                    WindowEvent::Closed => _ = kill_process(getpid(), Signal::TERM).or_log("stop the box"),
                }
            }
            // A failure shows when the window is next asked for events.
            let _ = poll(&mut [PollFd::new(&self.window, PollFlags::IN)], PERIODS[0].try_into().ok().as_ref());
        }
    }

    fn refresh(&mut self) -> Result<(), NoWindow> {
        // There is none before the server has started.
        let frame = self.root.open(FRAME_FILE.as_ref()).ok().and_then(|file| Frame::read(file).ok());
        let Some(frame) = frame.filter(|frame| frame.size == self.window.size) else { return Ok(()) };
        let rows = self.shown.as_ref().map_or(Some(0..frame.size.height.into()), |old| frame.rows_changed_since(old));
        let piece = Piece { destination: Destination::Screen, before: &[], bytes: &[] };
        if let Some(rows) = rows.filter(|_| self.hold.as_ref().is_none_or(|inspector| inspector.admit(&[piece]))) {
            self.window.paint(&frame, rows)?;
            (self.shown, self.last_active) = (Some(frame), Instant::now());
        }
        Ok(())
    }

    /// What the box's server will not take is dropped.
    fn perform(&mut self, input: &Input) {
        self.last_active = Instant::now();
        if self.injector.is_none() && self.shown.is_some() {
            self.injector = InputInjector::connect(&self.inside).ok();
        }
        self.injector.take_if(|injector| injector.perform(input).is_err());
    }
}
