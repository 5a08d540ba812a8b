//! Finds secrets in text, which may be hostile: no rule looks far without taking what it has looked at.

use std::ops::Range;

use crate::names::{Name, is_among};
use crate::patterns::{PASSWORD_AFTER, SCHEMES, TOKENS, URL_PARAMETERS};

/// How far a rule looks for the other half of what it has found.
const REACH: usize = 256;

/// For each byte, the second bytes of the marks that start with it. Most places in a text are ruled out by this alone.
const MARKS: [u128; 128] = {
    let mut table = [0; 128];
    let mut row = 0;
    while row < TOKENS.len() + PASSWORD_AFTER.len() {
        let mark = if row < TOKENS.len() { TOKENS[row].0 } else { PASSWORD_AFTER[row - TOKENS.len()].0 }.as_bytes();
        table[mark[0] as usize] |= 1 << mark[1];
        row += 1;
    }
    table
};

/// Where the secrets in `text` are, in order and without overlaps.
pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut at = 0;
    while at + 1 < text.len() {
        let (byte, next) = (text[at], text[at + 1]);
        let secret = match byte {
            b':' if text[at..].starts_with(b"://") => url_password(text, at + 3),
            b':' | b'=' | b'>' => assigned(text, at),
            b'-' if next == b'-' => private_key(text, at).or_else(|| option(text, at)),
            b'e' if next == b'y' => web_token(text, at),
            b'B' | b'b' if next == b'e' => bearer(text, at),
            _ => None,
        };
        let is_marked = byte < 128 && next < 128 && MARKS[usize::from(byte)] >> next & 1 == 1;
        let secret = secret.or_else(|| is_marked.then(|| token(text, at).or_else(|| password_after(text, at)))?);
        match secret {
            Some(secret) => {
                at = if secret.start > at + 1 && is_marked { at + 1 } else { secret.end };
                found.push(secret);
            }
            None => at += 1,
        }
    }
    // A program's name finds its password from afar, and other secrets may lie between the two.
    found.sort_by_key(|secret| secret.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    found
}

/// The end of the run of bytes from `start` that pass `test`.
fn run(text: &[u8], start: usize, test: impl Fn(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|&&byte| test(byte)).count()
}

fn near(text: &[u8], start: usize) -> &[u8] {
    &text[..text.len().min(start + REACH)]
}

fn position(text: &[u8], needle: &[u8]) -> Option<usize> {
    text.windows(needle.len()).position(|window| window == needle)
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

/// Whether a word starts here, also if it follows `\n`, `%20` or a terminal's colour.
fn starts_word(text: &[u8], at: usize) -> bool {
    match text[..at] {
        [] | [.., b'\\', _] | [.., b'%', _, _] | [.., b'0'..=b'9' | b'[', b'm' | b'K'] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

fn token(text: &[u8], at: usize) -> Option<Range<usize>> {
    let &(mark, least, others) = TOKENS.iter().find(|(mark, ..)| text[at..].starts_with(mark.as_bytes()))?;
    // Such marks as `sk-` and `ASIA` also occur inside words and inside base64.
    if (mark.len() < 4 || mark.bytes().all(|byte| byte.is_ascii_alphanumeric())) && !starts_word(text, at) {
        return None;
    }
    let (start, is_part) =
        (at + mark.len(), |byte: u8| byte.is_ascii_alphanumeric() || others.as_bytes().contains(&byte));
    let rest = &text[start..run(near(text, start), start, is_part)];
    let is_prose = rest.contains(&b'-') && !rest.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    (rest.len() >= least && !is_prose).then(|| at..run(text, start, is_part))
}

/// A JSON Web Token: JSON in base64, then at least two more parts.
fn web_token(text: &[u8], at: usize) -> Option<Range<usize>> {
    if !text[at..].starts_with(b"eyJ") || !starts_word(text, at) || text[..at].ends_with(b"-") {
        return None;
    }
    let head = &text[..text.len().min(at + 16 * REACH)];
    let header = run(head, at, |byte| is_name(byte) && byte != b'.');
    let rest = run(head, header, is_name);
    (header - at >= 10 && rest - header >= 10).then(|| at..run(text, header, is_name))
}

/// A key in PEM or OpenPGP armour, up to its last line or else the end of the text.
fn private_key(text: &[u8], at: usize) -> Option<Range<usize>> {
    let label = text[at..].strip_prefix(b"-----BEGIN ")?;
    let label = &label[..position(near(label, 0), b"-----")?];
    position(label, b"PRIVATE KEY")?;
    let start = at + b"-----BEGIN -----".len() + label.len();
    let end = position(&text[start..], b"-----END ").map_or(text.len(), |length| start + length);
    Some(if start < end { start..end } else { at..end })
}

/// The password of `scheme://user:password@host`, or a long user alone, which is a token.
fn url_password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let authority = &text[start..run(text, start, |byte| byte > b' ' && !b"/\"<>".contains(&byte))];
    let user = &authority[..authority.iter().rposition(|&byte| byte == b'@')?];
    let skip = match user.iter().position(|&byte| byte == b':') {
        Some(colon) if colon < 20 => colon + 1,
        _ if user.len() >= 20 => 0,
        _ => return None,
    };
    (skip < user.len() && !is_reference(&user[skip..])).then_some(start + skip..start + user.len())
}

fn bearer(text: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + b"bearer ".len();
    text.get(at..start).filter(|word| word.eq_ignore_ascii_case(b"bearer "))?;
    let end = run(text, start, |byte| is_name(byte) || b"~+/=".contains(&byte));
    (end - start >= 16).then_some(start..end)
}

/// `name=value`, `name: value`, `"name": "value"`, `name => 'value'` or `<name>value<`, with `at` on the sign.
fn assigned(text: &[u8], at: usize) -> Option<Range<usize>> {
    let before = &text[at.saturating_sub(REACH)..at];
    let before = &before[..before.iter().rposition(|byte| !b" \t\"'\\]".contains(byte))? + 1];
    let (lead, name) = before.split_at(before.iter().rposition(|&byte| !is_name(byte)).map_or(0, |last| last + 1));
    let (sign, next) = (text[at], text[at + 1]);
    let is_path = lead.ends_with(b"/");
    // Neither `a::b`, `a == b`, a closing tag nor `/etc/passwd: message` assigns anything.
    if (sign == next) || (sign == b'>' && !lead.ends_with(b"<")) || (sign == b':' && is_path) {
        return None;
    }
    let in_url = lead.ends_with(b"?") || lead.ends_with(b"&");
    let is_signature = in_url && is_among(name, URL_PARAMETERS) || (lead.ends_with(b";") && is_among(name, &["pwd"]));
    let words = Name::new(name);
    if !is_signature && !words.names_secret() {
        return None;
    }
    let mut start = run(near(text, at), at + 1, |byte| b" \t=>".contains(&byte));
    let is_header = sign == b':' && is_among(name, &["authorization", "proxy-authorization", "cookie", "set-cookie"]);
    let scheme = SCHEMES.iter().find(|it| text.get(start..start + it.len()).is_some_and(|word| is_among(word, &[it])));
    start += scheme.map_or(0, |scheme| scheme.len());
    let value = match sign {
        b'>' => start..run(text, start, |byte| byte >= b' ' && byte != b'<'),
        _ if is_header && !text[start..].starts_with(b"\"") => {
            start..run(text, start, |byte| byte >= b' ' && byte != b'\'')
        }
        _ => value(text, start, if in_url { b"&" } else { b"" }),
    };
    let head = near(&text[value.clone()], 0);
    (!head.is_empty() && !is_reference(head) && (is_signature || words.holds_secret(head))).then_some(value)
}

/// `--name value`. With an equals sign, it is an assignment.
fn option(text: &[u8], at: usize) -> Option<Range<usize>> {
    if !text.get(at + 2)?.is_ascii_alphabetic() || text[..at].last().is_some_and(|&byte| is_name(byte)) {
        return None;
    }
    let end = run(text, at, is_name);
    let name = Name::new(&text[at..end]);
    if !matches!(text.get(end), Some(b' ' | 0)) || !name.names_secret() || text[at..end].ends_with(b"stdin") {
        return None;
    }
    let value = value(text, end + 1, b"");
    let head = near(&text[value.clone()], 0);
    (name.holds_secret(head) && !head.starts_with(b"-") && !is_reference(head)).then_some(value)
}

fn password_after(text: &[u8], at: usize) -> Option<Range<usize>> {
    PASSWORD_AFTER.iter().filter(|(program, _)| text[at..].starts_with(program.as_bytes())).find_map(|(_, lead)| {
        let line = &text[at..run(near(text, at), at, |byte| byte != b'\n')];
        let start = at + position(line, lead.as_bytes())? + lead.len();
        // `mysql -p name` asks for the password, and names a database.
        let start = start + usize::from(line.starts_with(b"sshpass") && text[start..].starts_with(b" "));
        let value = value(near(text, start), start, b"");
        (!value.is_empty() && !is_reference(&text[value.clone()])).then_some(value)
    })
}

/// What is between the quotes at `start`, or else the word there.
fn value(text: &[u8], start: usize, ends: &[u8]) -> Range<usize> {
    match text[start..] {
        [b'\\', b'"', ..] => start + 2..run(text, start + 2, |byte| byte >= b' ' && byte != b'\\'),
        [quote @ (b'"' | b'\''), ..] => {
            let mut end = start + 1;
            while end < text.len() && text[end] >= b' ' && text[end] != quote {
                end += if text[end] == b'\\' { 2 } else { 1 };
            }
            start + 1..end.min(text.len())
        }
        _ => start..run(text, start, |byte| byte > b' ' && !b"\"'".contains(&byte) && !ends.contains(&byte)),
    }
}

/// Whether a value only says where the secret comes from: `$TOKEN`, `${{ secrets.X }}`, `getenv(`, `/run/secrets/x`.
fn is_reference(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_uppercase() || b"_;".contains(&byte));
    let paths = ["/etc/", "/home/", "/run/", "/var/", "/tmp/", "/usr/", "/root/", "~/", "./", "../"];
    match value {
        [b'$', b'{' | b'(', ..] | [b'{', b'{', ..] | [b'{' | b'[' | b'|'] | [b'$', b'0'..=b'9'] | [.., b'(' | b'['] => {
            true
        }
        [b'$', name @ ..] => is_variable(name),
        _ => paths.iter().any(|path| value.starts_with(path.as_bytes())),
    }
}
