//! An alarm as it is stored, and as `report --json` prints it. Its texts come from the box: escape them to show them.

use cordon_log::schema::machine::Position;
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
    /// If the box's files were rolled back for a restart: the box that holds them as they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_as: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<Damage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineFacts>,
    pub processes: Vec<Process>,
    pub withheld: Vec<Withheld>,
    /// In lockstep: what each was doing, the leader first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
    /// Cores and copies: names in the alarm's directory or, once printed, whole paths.
    pub evidence: Vec<String>,
    /// Evidence that could not be had, and why.
    pub missing: Vec<String>,
}

/// What only an alarm in a machine has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineFacts {
    /// What was found wrong: `tables`, `code`, `tasks`, `programs`, `heaps` or `modules`.
    pub check: Option<String>,
    /// Its release.
    pub kernel: String,
    /// Those on the kernel's list.
    pub modules: Vec<String>,
    /// In a recorded run: where the last clean audit began, the segment of the alarm, and the point before the culprit.
    pub clean: Option<Position>,
    pub segment: Option<usize>,
    pub culprit: Option<Position>,
    /// The process that the culprit ran in.
    pub culprit_pid: Option<u32>,
    pub culprit_program: Option<String>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variant {
    pub program: String,
    /// In words, as in "called write" or "faulted with SIGSEGV".
    pub did: String,
    pub call: Option<String>,
    pub arguments: Vec<Argument>,
    /// Its version of what the [`Difference`] lies in.
    pub bytes: Vec<u8>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// Of three or more, all the others agree.
    pub is_odd_one: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Argument {
    pub name: String,
    pub value: String,
}

/// Where variants that asked for the same call differ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    pub argument: String,
    /// In what that points to: the first byte that differs, and the first of each [`Variant::bytes`].
    pub offset: u64,
    pub bytes_from: u64,
    /// The leader has one of its own addresses there.
    pub is_address: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    pub presence: Presence,
    pub files: Vec<OpenFile>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    pub uid: u32,
    pub euid: u32,
    pub gid: u32,
    pub egid: u32,
    /// The effective set.
    pub capabilities: u64,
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

impl Alarm {
    pub fn now(scanner: &str, summary: &str) -> Self {
        let time = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        Self { scanner: scanner.into(), summary: summary.into(), time, ..Self::default() }
    }

    /// How variants of a sound program could have raised it.
    pub fn doubt(&self) -> Option<&'static str> {
        match &self.difference {
            _ if self.variants.is_empty() => None,
            Some(Difference { is_address: true, .. }) => Some(
                "What differs is an address. Either it has leaked, or the program shows its addresses on purpose and \
                 cannot run in lockstep.",
            ),
            _ => Some(
                "A sound program can do this too if what it does depends on its addresses, as when it sorts or hashes \
                 by them.",
            ),
        }
    }
}

impl Variant {
    /// For the one at `index` in an alarm.
    pub fn heading(&self, index: usize, alarm: &Alarm) -> String {
        let is_own_build = alarm.variants.iter().any(|other| other.program != self.program);
        let program = if is_own_build { format!(" ({})", self.program) } else { String::new() };
        format!(
            "Variant {}{program}{} {}",
            index + 1,
            if self.is_odd_one { ", the odd one out," } else { "" },
            self.did
        )
    }

    pub fn call_text(&self) -> Option<String> {
        let arguments = self.arguments.iter().map(|Argument { name, value }| format!("{name}: {value}"));
        self.call.as_ref().map(|call| format!("{call}({})", Vec::from_iter(arguments).join(", ")))
    }
}
