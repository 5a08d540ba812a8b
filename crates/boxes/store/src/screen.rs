//! The size of a box's screen.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScreenSize {
    pub width: u16,
    pub height: u16,
}

impl ScreenSize {
    pub const LONGEST: u16 = 8192;

    pub fn new(width: u32, height: u32) -> Option<Self> {
        let side = |side| u16::try_from(side).ok().filter(|side| (1..=Self::LONGEST).contains(side));
        Some(Self { width: side(width)?, height: side(height)? })
    }
}

impl Default for ScreenSize {
    fn default() -> Self {
        Self { width: 1280, height: 800 }
    }
}

impl FromStr for ScreenSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size =
            text.split_once('x').and_then(|(width, height)| Self::new(width.parse().ok()?, height.parse().ok()?));
        size.ok_or_else(|| format!("give pixels as in 1280x800, at most {} each way", Self::LONGEST))
    }
}

impl Display for ScreenSize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}", self.width, self.height)
    }
}
