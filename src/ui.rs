//! How the runtime reaches the user of the command line.

use crate::failure::say;
use crate::recordings::Bar;

/// Standard error.
pub struct Terminal;

impl cordon_runtime::Ui for Terminal {
    fn note(&self, note: &str) {
        say(note);
    }

    fn progress_bar(&self) -> Box<dyn Fn(&'static str, u64)> {
        use cordon_inspect::Progress;
        let bar = Bar::new();
        Box::new(move |activity, hundredths| bar.show(activity, hundredths, 100))
    }
}
