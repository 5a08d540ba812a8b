//! Checking one name against the rules.

/// On these ports a server is taken to be a web server, and is sent nothing that cannot be read here.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// Says whether a name, in lower case and with no final dot, may be asked for.
pub type Allows<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Debug, PartialEq)]
pub enum Fault {
    OtherName(String),
    /// No name was given, or none could be read for certain.
    NoName,
}

pub fn check(name: &[u8], allows: Allows) -> Result<(), Fault> {
    let name = String::from_utf8_lossy(name.strip_suffix(b".").unwrap_or(name)).to_ascii_lowercase();
    // A server might end the name at any other character, and so `other.test/.allowed.test` must not match a wildcard.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match name.len() {
        0 | 254.. => Err(Fault::NoName),
        _ if is_plain && allows(&name) => Ok(()),
        _ => Err(Fault::OtherName(name)),
    }
}
