//! A progress bar on standard error, if that is a terminal and the work takes long enough to wonder.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const NOTICEABLE: Duration = Duration::from_millis(400);

/// Dropping it takes it off the screen. It starts no thread, which would keep replay from making its box.
pub struct Bar {
    bar: ProgressBar,
    made: Instant,
}

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("a valid template");
        Self { bar: ProgressBar::hidden().with_style(style), made: Instant::now() }
    }
}

impl cordon_inspect::Progress for Bar {
    fn show(&self, activity: &'static str, done: u64, total: u64) {
        if self.bar.is_hidden() && self.made.elapsed() > NOTICEABLE {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.update(|state| {
            state.set_len(total.max(1));
            state.set_pos(done);
        });
        self.bar.set_message(activity);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
