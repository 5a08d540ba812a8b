//! Copies of settings without their secrets.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cordon_base::Size;
use cordon_changes::HIDDEN_PASSWORD;

use super::search::if_in_reach;

const LARGEST: u64 = 1 << 20;
const MASK: &[u8] = b"withheld";

/// What a box may see of `file`, and whether that is all of it. Of one that `is_store`, it sees only what is known to be
/// harmless. `None` if it is no file that the user can read.
pub(super) fn redact(file: &Path, is_store: bool) -> io::Result<Option<(Vec<u8>, bool)>> {
    if !if_in_reach(file.metadata())?.is_some_and(|found| found.is_file()) {
        return Ok(None);
    }
    let Some(opened) = if_in_reach(File::open(file))? else { return Ok(None) };
    let mut text = Vec::new();
    if opened.take(LARGEST + 1).read_to_end(&mut text)? as u64 > LARGEST {
        return Err(io::Error::other(format!("it is larger than {}", Size(LARGEST))));
    }
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let shown = match &*name {
        _ if !is_store => masked(&text),
        "shadow" | "shadow-" | "gshadow" | "gshadow-" => lines(&text).flat_map(without_hash).collect(),
        "settings.xml" => mirrors(&String::from_utf8_lossy(&text)).into_bytes(),
        _ => lines(&text)
            .filter(|line| is_harmless_setting(&String::from_utf8_lossy(line), &name))
            .flatten()
            .copied()
            .collect(),
    };
    let is_whole = shown == text;
    Ok(Some((shown, is_whole)))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn masked(text: &[u8]) -> Vec<u8> {
    let (mut shown, mut copied) = (Vec::new(), 0);
    for secret in cordon_secrets::find(text) {
        shown.extend([&text[copied..secret.start], MASK].concat());
        copied = secret.end;
    }
    [&shown, &text[copied..]].concat()
}

/// A line of /etc/shadow. The `!` that locks an account stays.
fn without_hash(line: &[u8]) -> Vec<u8> {
    let mut fields = Vec::from_iter(line.splitn(3, |&byte| byte == b':').map(<[u8]>::to_vec));
    if let Some(password) = fields.get_mut(1).filter(|it| it.iter().any(u8::is_ascii_alphanumeric)) {
        password.truncate(password.iter().take_while(|&&byte| byte == b'!').count());
        password.extend(HIDDEN_PASSWORD.bytes());
    }
    fields.join(&b':')
}

/// Whether a line of npm's, yarn's or Gradle's settings says where packages come from or how they are built.
fn is_harmless_setting(line: &str, file: &str) -> bool {
    const SUSPECT: [&str; 9] = ["auth", "token", "pass", "key", "secret", "otp", "cred", "user", "email"];
    let setting = match file {
        ".yarnrc.yml" => line
            .split_once(": ")
            .filter(|(key, _)| ["npmRegistryServer", "nodeLinker", "enableTelemetry"].contains(key)),
        ".yarnrc" => line.split_once(' ').filter(|(key, _)| key.trim_matches('"').ends_with("registry")),
        "gradle.properties" => {
            line.split_once('=').filter(|(key, _)| key.starts_with("org.gradle.") || key.starts_with("systemProp."))
        }
        _ => line.split_once('='),
    };
    let Some((key, value)) = setting.map(|(key, value)| (key.trim().to_lowercase(), value.trim())) else {
        return line.trim().is_empty();
    };
    !key.starts_with(['/', '#', ';'])
        && !SUSPECT.iter().any(|word| key.contains(word))
        && !cordon_secrets::is_credential(OsStr::new(&key), OsStr::new(value))
}

/// Maven's settings, with only the elements that say where packages come from and go.
fn mirrors(settings: &str) -> String {
    let mut parts = settings.split("<!--");
    let first = parts.next().unwrap_or_default();
    let uncommented =
        String::from_iter([first].into_iter().chain(parts.filter_map(|part| Some(part.split_once("-->")?.1))));
    let element = |name: &&str| {
        let (start, end) = (uncommented.find(&format!("<{name}>"))?, format!("</{name}>"));
        let element = &uncommented[start..start + uncommented[start..].find(&end)? + end.len()];
        (!element.contains("<password>") && cordon_secrets::find(element.as_bytes()).is_empty()).then_some(element)
    };
    let kept = Vec::from_iter(["localRepository", "proxies", "mirrors"].iter().filter_map(element));
    format!("<settings>\n{}\n</settings>\n", kept.join("\n"))
}
