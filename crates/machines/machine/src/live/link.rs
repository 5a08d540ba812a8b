//! The host's end of init's card: sending orders, and sorting what comes back.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use crate::protocol::{Answer, MAIN_COMMAND, Message, News, Order, WINDOW};

/// How long to wait at a time for what may never come.
pub const NAP: Duration = Duration::from_millis(100);

pub struct Link {
    socket: OwnedFd,
    /// Whoever holds this keeps all frames from the guest.
    valve: Mutex<()>,
    is_closed: AtomicBool,
    routes: Mutex<HashMap<u32, Inbox>>,
    answers: Mutex<Vec<Answer>>,
    answered: Condvar,
    next_id: AtomicU32,
    /// Held while a command's orders to start are sent.
    starting: Mutex<()>,
}

struct Inbox {
    route: Arc<Route>,
    news: Sender<(u32, News)>,
}

/// What the threads of one command share.
#[derive(Default)]
pub struct Route {
    /// The orders that start it.
    start: Vec<Order>,
    /// Rises when the machine is taken back. News from before then is void.
    pub era: AtomicU32,
    /// The weight of the news that waits.
    backlog: AtomicUsize,
    /// How much input has been sent and not yet read.
    unread: Mutex<usize>,
    was_read: Condvar,
    pub is_over: AtomicBool,
}

impl Route {
    /// How much more input init has room for. It waits a while for there to be `least`.
    pub fn room(&self, least: usize) -> usize {
        let mut unread = self.unread.lock();
        self.was_read.wait_while_for(&mut unread, |unread| *unread + least > WINDOW, NAP);
        WINDOW.saturating_sub(*unread)
    }

    pub fn unread(&self) -> usize {
        *self.unread.lock()
    }

    pub fn note_sent(&self, length: usize) {
        *self.unread.lock() += length;
    }

    pub fn note_taken(&self, news: &News) {
        self.backlog.fetch_sub(weight(news), SeqCst);
    }

    fn note_read(&self, length: usize) {
        let mut unread = self.unread.lock();
        *unread = unread.saturating_sub(length);
        self.was_read.notify_one();
    }
}

fn weight(news: &News) -> usize {
    if let News::Printed(_, bytes) = news { bytes.len().max(1) } else { 1 }
}

/// The way to the guest, closed to all but its holder.
pub struct Valve<'a> {
    link: &'a Link,
    _held: MutexGuard<'a, ()>,
}

impl Valve<'_> {
    /// Gives up if the guest takes no frames.
    pub fn send(&self, order: &Order) {
        for _ in 0..50 {
            if offer(&self.link.socket, &order.0) || !wait_for_room(&self.link.socket, self.link) {
                return;
            }
        }
        tracing::warn!("the guest takes no frames, so an order is lost");
    }

    /// Takes the main command up again, in a machine that has been taken back.
    pub fn restart_main_command(&self) {
        let Some(route) = self.link.routes.lock().get(&MAIN_COMMAND).map(|inbox| inbox.route.clone()) else { return };
        route.era.fetch_add(1, SeqCst);
        route.note_read(usize::MAX);
        route.start.iter().for_each(|order| self.send(order));
    }
}

impl Link {
    pub fn new(socket: OwnedFd) -> Self {
        Self {
            socket,
            valve: Mutex::default(),
            is_closed: AtomicBool::new(false),
            routes: Mutex::default(),
            answers: Mutex::default(),
            answered: Condvar::new(),
            next_id: AtomicU32::new(MAIN_COMMAND + 1),
            starting: Mutex::default(),
        }
    }

    pub fn fresh_id(&self) -> u32 {
        self.next_id.fetch_add(1, SeqCst)
    }

    pub fn shut_valve(&self) -> Valve<'_> {
        Valve { link: self, _held: self.valve.lock() }
    }

    /// Waits until the guest has room, or has gone.
    pub fn send(&self, order: &Order) {
        self.send_frame(&self.socket, &order.0);
    }

    /// The same, on either card.
    pub fn send_frame(&self, card: &OwnedFd, frame: &[u8]) {
        let is_taken = || {
            let _valve = self.shut_valve();
            offer(card, frame)
        };
        while !is_taken() && wait_for_room(card, self) {}
    }

    /// Starts a command. Its news ends when the machine does, or when the guest sends more than it was allowed.
    pub fn start(&self, id: u32, start: Vec<Order>) -> (Arc<Route>, Receiver<(u32, News)>) {
        let route = Arc::new(Route { start, ..Route::default() });
        let (news, receiver) = channel();
        self.routes.lock().insert(id, Inbox { route: route.clone(), news });
        if self.is_closed() {
            self.forget(id);
        }
        let _starting = self.starting.lock();
        route.start.iter().for_each(|order| self.send(order));
        (route, receiver)
    }

    pub fn forget(&self, id: u32) {
        if let Some(inbox) = self.routes.lock().remove(&id) {
            inbox.route.is_over.store(true, SeqCst);
        }
    }

    /// It never waits, since QEMU waits for it.
    pub fn sort(&self, message: Message) {
        let (id, news) = match message {
            Message::Command(id, news) => (id, news),
            Message::Machine(answer) => {
                let mut answers = self.answers.lock();
                answers.retain(|it| *it != answer);
                answers.push(answer);
                self.answered.notify_all();
                return;
            }
        };
        let routes = self.routes.lock();
        let Some(Inbox { route, news: inbox }) = routes.get(&id) else { return };
        if let News::Read(length) = news {
            route.note_read(length as usize);
        } else if route.backlog.fetch_add(weight(&news), SeqCst) < 8 * WINDOW {
            // The command may have ended meanwhile.
            let _ = inbox.send((route.era.load(SeqCst), news));
        } else {
            drop(routes);
            self.forget(id);
        }
    }

    /// Whether this answer has come since it was last asked for, or comes within `timeout`.
    pub fn take_answer(&self, answer: Answer, timeout: Duration) -> bool {
        let mut answers = self.answers.lock();
        self.answered.wait_while_for(&mut answers, |it| !it.contains(&answer), timeout);
        answers.iter().position(|it| *it == answer).map(|index| answers.remove(index)).is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Ends every command.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.routes.lock().drain().for_each(|(_, inbox)| inbox.route.is_over.store(true, SeqCst));
    }
}

/// Returns false if it is worth offering again.
fn offer(card: &OwnedFd, frame: &[u8]) -> bool {
    send(card, frame, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) != Err(Errno::AGAIN)
}

/// Returns false once the machine has gone.
fn wait_for_room(card: &OwnedFd, link: &Link) -> bool {
    is_ready(card, PollFlags::OUT);
    !link.is_closed()
}

/// Waits for a [`NAP`] at most.
pub fn is_ready(file: impl AsFd, interest: PollFlags) -> bool {
    poll(&mut [PollFd::new(&file, interest)], Timespec::try_from(NAP).ok().as_ref()).is_ok_and(|ready| ready > 0)
}
