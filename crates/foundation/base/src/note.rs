//! What cordon has to tell the user when a run ends.

use std::fmt::Display;

/// A message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Info(String),
    /// It makes cordon exit with its own error status, whatever the command's was.
    Failure(String),
}

impl Note {
    pub fn info(message: impl Display) -> Self {
        Self::Info(message.to_string())
    }

    pub fn failure(message: impl Display) -> Self {
        Self::Failure(message.to_string())
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failure(_))
    }

    pub fn text(&self) -> &str {
        let (Self::Info(text) | Self::Failure(text)) = self;
        text
    }

    pub fn texts(notes: &[Self]) -> Vec<String> {
        notes.iter().map(|note| note.text().to_owned()).collect()
    }
}
