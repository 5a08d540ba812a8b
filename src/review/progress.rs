//! A progress bar on standard error, if that is a terminal and there is enough work to wonder.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The bar appears at this many items of one activity, and then stays.
const NOTICEABLE: u64 = 2000;

/// Dropping it takes it off the screen.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        Self(ProgressBar::hidden())
    }

    pub fn say(&self, message: impl std::fmt::Display) {
        self.0.suspend(|| crate::failure::say(message));
    }

    /// Names work that cannot be counted.
    pub fn busy(&self, activity: &'static str) {
        self.show("{msg}", activity, 0);
    }

    fn show(&self, template: &str, activity: &'static str, total: usize) {
        self.0.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.0.set_length(total as u64);
        self.0.set_position(0);
        self.0.set_message(activity);
        self.0.force_draw();
    }
}

impl cordon_changes::Progress for Bar {
    fn begin(&self, activity: &'static str, total: Option<usize>) {
        match total {
            Some(total) => self.show("{msg} {wide_bar} {human_pos}/{human_len}", activity, total),
            None => self.show("{msg} {spinner} {human_pos}", activity, 0),
        }
    }

    fn advance(&self) {
        self.0.inc(1);
        if self.0.position() == NOTICEABLE && self.0.is_hidden() {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
            self.0.force_draw();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
