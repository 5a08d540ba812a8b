//! The structures in which not every byte means the same to every variant of a program.

/// A structure that has padding, pointers, or fields that programs leave unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Pointer,
    EpollEvent,
    Flock,
    IpcPerm,
    Pollfd,
    Sigaction,
    Sigevent,
    Siginfo,
    Stack,
}

impl Form {
    /// Its size in bytes.
    pub const fn size(self) -> u64 {
        self.layout().0
    }

    /// The offset and length of each run of plain data that the kernel reads.
    pub const fn data(self) -> &'static [(usize, usize)] {
        self.layout().1
    }

    /// The offset of each pointer that the kernel keeps and hands back.
    pub const fn pointers(self) -> &'static [usize] {
        self.layout().2
    }

    const fn layout(self) -> (u64, &'static [(usize, usize)], &'static [usize]) {
        match self {
            Self::Pointer => (8, &[], &[0]),
            Self::EpollEvent => (12, &[(0, 4)], &[4]),
            Self::Flock => (32, &[(0, 4), (8, 16)], &[]),
            Self::IpcPerm => (48, &[(4, 8), (20, 2)], &[]),
            Self::Pollfd => (8, &[(0, 6)], &[]),
            Self::Sigaction => (32, &[(8, 4), (24, 8)], &[0, 16]),
            Self::Sigevent => (64, &[(8, 8)], &[0]),
            Self::Siginfo => (128, &[(8, 4), (16, 8)], &[24]),
            Self::Stack => (24, &[(8, 4)], &[0]),
        }
    }
}
