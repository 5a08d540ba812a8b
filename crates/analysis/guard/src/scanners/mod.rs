//! The scanners that come with cordon.

mod code;
pub mod heap;
mod loaded;
mod output;
mod program;
#[cfg(feature = "yara")]
mod yara;

pub use self::code::Code;
pub use self::heap::Heap;
pub use self::output::Output;
pub use self::program::{Forbidden, Program};
#[cfg(feature = "yara")]
pub use self::yara::Yara;
