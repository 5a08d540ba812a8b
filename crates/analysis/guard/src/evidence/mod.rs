//! The evidence that goes with an alarm.

mod damage;
mod halted_box;
mod inventory;
mod process;
mod sockets;
mod store;
mod variant;

pub use self::damage::describe;
pub(crate) use self::halted_box::HaltedBox;
pub use self::inventory::{Entry, Inventory, MAX_FILES};
pub use self::store::keep;
pub use self::variant::Suspect;
