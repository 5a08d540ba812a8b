//! How the runtime reaches the user while it works.

/// Its methods are called in the client's process, on the thread that called the runtime.
pub trait Ui {
    /// Shows a message now. Its first line is the point, and any others say what to do.
    fn note(&self, note: &str);

    /// Returns something that shows an activity and how many hundredths of it are done, until it is dropped. By then any
    /// thread of its own must be ending, since the caller may be about to fork.
    fn progress_bar(&self) -> Box<dyn Fn(&'static str, u64)>;
}
