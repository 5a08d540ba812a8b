//! An alarm as it is stored, and as `report --json` prints it. Its texts come from the box: escape them to show them.

use cordon_symbols::Frame;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alarm {
    pub scanner: String,
    pub summary: String,
    /// Inside the box. Where the scanner cannot tell which process is at fault, the oldest.
    pub pid: u32,
    pub program: String,
    /// Microseconds since 1970.
    pub time: u64,
    /// When it was raised, and when the process's last clean audit began, in microseconds since the run did.
    pub raised_at: u64,
    pub clean_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<Damage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    pub processes: Vec<Process>,
    pub withheld: Vec<Withheld>,
    /// Cores and copies: names in the alarm's folder or, once printed, whole paths.
    pub evidence: Vec<String>,
    /// Evidence that could not be had, and why.
    pub missing: Vec<String>,
}

/// Something that the program allocated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    pub address: u64,
    pub size: u64,
    pub allocated_at: Vec<Frame>,
    /// The call that freed it wrongly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub freed_at: Vec<Frame>,
}

/// Memory that is not as it should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Damage {
    /// The first wrong byte.
    pub address: u64,
    /// What should be there and after it, as far as is known.
    pub expected: Vec<u8>,
    /// What is in memory around it, and where that begins.
    pub found: Vec<u8>,
    pub found_at: u64,
}

/// The instruction that did the damage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Culprit {
    /// None if it was caught in the act, in a run that was not recorded.
    pub event: Option<u64>,
    pub address: u64,
    pub instruction: String,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// What the process read last before it, oldest first.
    pub inputs: Vec<Input>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    pub event: u64,
    pub call: String,
    pub from: String,
    /// Bytes that are not printable ASCII are escaped, as in a Rust byte string.
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withheld {
    pub to: String,
    /// As in [`Input::text`].
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub program: String,
    pub argv: Vec<String>,
    pub presence: Presence,
    pub files: Vec<OpenFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenFile {
    pub descriptor: u32,
    /// A path or, for a socket, its protocol and ends.
    pub name: String,
    pub presence: Presence,
}

/// How the alarm compares with the last inventory that was taken after a clean audit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    #[default]
    New,
    Unchanged,
    Gone,
}
