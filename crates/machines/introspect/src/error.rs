pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the guest's memory has no VMCOREINFO that describes a running Linux kernel")]
    NoKernel,
    #[error("the guest's memory seems to hold two running kernels")]
    TwoKernels,
    /// The kernel has no symbol, type, member or line of VMCOREINFO with this name.
    #[error("the guest's kernel has no `{0}`")]
    Lacks(String),
    #[error("nothing is mapped at {0:#x}")]
    Unmapped(u64),
    #[error("{0} is malformed")]
    Malformed(&'static str),
    #[error("{0} has no end")]
    Endless(&'static str),
}
