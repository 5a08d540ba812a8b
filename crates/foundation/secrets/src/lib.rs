//! Tells credentials from other variables and text, by the name that they go under and by their shape.
//!
//! Every start of a box judges a whole environment, so nothing is compiled at run time, and each text is read once.

mod names;
mod patterns;
mod text;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use names::Name;
pub use text::find;

/// Whether an environment variable holds a credential.
pub fn is_credential(name: &OsStr, value: &OsStr) -> bool {
    let (name, bytes) = (Name::new(name.as_bytes()), value.as_bytes());
    if bytes.is_empty() || name.is_colour_table() {
        return false;
    }
    // Keys in base64 may start with a slash too, so only the file system can tell that this is a path.
    let is_path = || bytes.starts_with(b"/") && Path::new(value).exists();
    let suspect = name.holds_secret(bytes) || (looks_random(bytes) && !name.is_public());
    (suspect && !is_path()) || !find(bytes).is_empty()
}

/// Whether a file is named as one that holds nothing but secrets, which its text need not show: `.pgpass`, `api_token`.
pub fn is_secret_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_bare = path.extension().is_none_or(|extension| extension == "txt");
    let is_listed = |known: &&str| path.as_os_str().as_bytes().ends_with(known.as_bytes());
    patterns::SECRET_FILES.iter().any(is_listed)
        || (is_bare && Name::new(name.strip_suffix(b".txt").unwrap_or(name)).ends_in_secret())
}

/// Where `text` has words that are most likely keys, though nothing marks them so.
pub fn find_random(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/_-".contains(byte);
    let words = text.split(move |byte| !is_part(byte)).scan(0, |start, word| {
        let range = *start..*start + word.len();
        *start = range.end + 1;
        Some(range)
    });
    words.filter(|word| looks_random(&text[word.clone()]) && !text[word.clone()].starts_with(b"sha"))
}

/// Whether this is a long run of base64 that no person wrote. Hashes and UUIDs have letters of one case, and are not.
fn looks_random(value: &[u8]) -> bool {
    let classes = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    let class = |byte: &u8| classes.iter().position(|is| is(byte));
    value.len() >= 32
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && classes.iter().all(|is| value.iter().any(is))
        && value.windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count() * 2 >= value.len()
}

#[cfg(test)]
mod tests;
