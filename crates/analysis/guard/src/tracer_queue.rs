//! Handing work to the tracer's thread, which is the only one that can halt a task.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A wake-up is lost if it comes just before the tracer waits, so it is repeated this often.
const WAKE_INTERVAL: Duration = Duration::from_millis(1);

pub struct TracerQueue<T> {
    inner: Mutex<Inner<T>>,
    handled: Condvar,
    /// Whether anything is queued, for a tracer that asks at every stop.
    has_items: AtomicBool,
}

struct Inner<T> {
    items: VecDeque<T>,
    submitted: u64,
    handled: u64,
    /// Interrupts the tracer's wait. It is `None` while there is no tracer.
    wake: Option<Box<dyn Fn() + Send>>,
}

impl<T> TracerQueue<T> {
    pub fn new() -> Self {
        let inner = Inner { items: VecDeque::new(), submitted: 0, handled: 0, wake: None };
        Self { inner: Mutex::new(inner), handled: Condvar::new(), has_items: AtomicBool::new(false) }
    }

    /// Says that there is a tracer, which calls [`Self::drain`] soon after each call of `wake`.
    pub fn attach(&self, wake: impl Fn() + Send + 'static) {
        self.inner.lock().wake = Some(Box::new(wake));
    }

    pub fn detach(&self) {
        self.inner.lock().wake = None;
    }

    /// Queues `item`, and waits until the tracer has handled it or `is_needed` turns false. If there is no tracer, this
    /// thread empties the queue with `handle`.
    pub fn submit(&self, item: T, is_needed: impl Fn() -> bool, handle: impl FnMut(T)) {
        let mut inner = self.inner.lock();
        inner.items.push_back(item);
        inner.submitted += 1;
        let number = inner.submitted;
        self.has_items.store(true, SeqCst);
        while inner.handled < number && is_needed() {
            match &inner.wake {
                Some(wake) => wake(),
                None if inner.items.is_empty() => {}
                None => {
                    drop(inner);
                    return self.drain(handle);
                }
            }
            self.handled.wait_for(&mut inner, WAKE_INTERVAL);
        }
    }

    /// Handles all that is queued, in order. It takes no lock if there is nothing.
    pub fn drain(&self, mut handle: impl FnMut(T)) {
        while self.has_items.load(SeqCst) {
            let mut inner = self.inner.lock();
            let Some(item) = inner.items.pop_front() else {
                self.has_items.store(false, SeqCst);
                return;
            };
            drop(inner);
            handle(item);
            self.inner.lock().handled += 1;
            self.handled.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tracer_handles_an_item_before_its_sender_goes_on() {
        let (queue, handled) = (TracerQueue::new(), Mutex::new(Vec::new()));
        let (wake, woken) = std::sync::mpsc::channel();
        queue.attach(move || wake.send(()).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                queue.submit(7, || true, |_| panic!("the sender handled it"));
                assert_eq!(*handled.lock(), [7]);
            });
            // The first wake-up is taken to be lost.
            woken.iter().nth(1).unwrap();
            queue.drain(|item| handled.lock().push(item));
        });
    }

    #[test]
    fn without_a_tracer_the_sender_handles_its_item() {
        let (queue, mut handled) = (TracerQueue::new(), Vec::new());
        queue.submit(7, || true, |item| handled.push(item));
        assert_eq!(handled, [7]);
    }
}
