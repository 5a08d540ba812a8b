//! Edits as a `.reg` file, for regedit.

use crate::name::Name;
use crate::print::in_hex;
use crate::{Edit, Item, Value};

pub struct Export {
    text: String,
    /// The key that the last line of values went under.
    open: Option<String>,
    has_encoded_text: bool,
}

impl Default for Export {
    fn default() -> Self {
        Self { text: "Windows Registry Editor Version 5.00\n".into(), open: None, has_encoded_text: false }
    }
}

impl Export {
    /// `remark` must be one line.
    pub fn comment(&mut self, remark: &str) {
        self.text.extend(["; ", remark, "\n"]);
    }

    /// Adds an edit under some remarks. Says whether the format can express it.
    pub fn add(&mut self, edit: &Edit, remarks: &[String]) -> bool {
        let is_plain = |name: &Name| char::decode_utf16(name.0.iter().copied()).all(|it| it.is_ok_and(is_printable));
        let key = edit.key_path(edit.root.long_name());
        let line = match &edit.item {
            _ if edit.through_link || !edit.key.iter().all(is_plain) => return false,
            Item::Value { name, .. } if !is_plain(name) => return false,
            Item::Key { boxed: None, .. } => {
                self.text.extend(["\n[-", &key, "]\n"]);
                for remark in remarks {
                    self.comment(remark);
                }
                self.open = None;
                return true;
            }
            Item::Key { .. } => None,
            Item::Value { name, boxed, .. } => Some(self.assignment(name, boxed.as_ref())),
        };
        if self.open.as_ref() != Some(&key) {
            self.text.extend(["\n[", &key, "]\n"]);
            self.open = Some(key);
        }
        for remark in remarks {
            self.comment(remark);
        }
        self.text.extend(line.map(|line| line + "\n"));
        true
    }

    fn assignment(&mut self, name: &Name, value: Option<&Value>) -> String {
        let name = if name.0.is_empty() { "@".into() } else { quoted(&name.to_string()) };
        let Some(value) = value else { return format!("{name}=-") };
        let text = value.text().filter(|_| value.kind == Value::STRING).and_then(|text| String::from_utf16(&text).ok());
        match (text.filter(|text| text.chars().all(is_printable)), value.dword()) {
            (Some(text), _) => format!("{name}={}", quoted(&text)),
            (_, Some(number)) => format!("{name}=dword:{number:08x}"),
            _ => {
                self.has_encoded_text |= value.is_textual();
                in_hex(&name, value)
            }
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether regedit would misread [`Self::text`]. It takes a file of bytes to be in the local code page, and so too
    /// the strings in it that are written in hexadecimal.
    pub fn needs_utf16(&self) -> bool {
        self.has_encoded_text || !self.text.is_ascii()
    }

    /// The file as regedit itself would write it.
    pub fn utf16(&self) -> Vec<u8> {
        format!("\u{feff}{}", self.text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
    }
}

fn is_printable(character: char) -> bool {
    !character.is_control()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
