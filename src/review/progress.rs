//! A progress bar on standard error, if that is a terminal and the work takes long enough to wonder.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const NOTICEABLE: Duration = Duration::from_millis(150);

/// Dropping it takes it off the screen.
pub struct Bar {
    bar: ProgressBar,
    hidden_until: Cell<Option<Instant>>,
}

impl Bar {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), hidden_until: Cell::new(Some(Instant::now() + NOTICEABLE)) }
    }
}

impl cordon_changes::Progress for Bar {
    fn begin(&self, activity: &'static str, total: Option<usize>) {
        let template =
            if total.is_some() { "{msg} {wide_bar} {human_pos}/{human_len}" } else { "{msg} {spinner} {human_pos}" };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.bar.set_length(total.unwrap_or(0) as u64);
        self.bar.set_position(0);
        self.bar.set_message(activity);
    }

    fn advance(&self) {
        if self.hidden_until.get().is_some_and(|time| Instant::now() > time) {
            self.hidden_until.set(None);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(1);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
