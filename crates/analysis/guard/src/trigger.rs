//! Why a scanner is being run.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Output is waiting, so the audit should be as quick as it can soundly be.
    Output,
    /// An epoch has passed. Nothing need be waiting, so a scanner may also refresh what it has cached.
    Epoch,
    /// The address space or the machine is about to end.
    Last,
    /// A finding is being confirmed. Only the pages of earlier findings count as written.
    Recheck,
    /// This is no audit: the scanner is being told of an [`Incident`](crate::Incident).
    Incident,
}

impl Trigger {
    /// Of two requests for an audit, returns the one that satisfies both.
    pub(crate) fn more_thorough(self, other: Self) -> Self {
        match (self, other) {
            (Self::Last, _) | (_, Self::Output) => self,
            _ => other,
        }
    }
}
