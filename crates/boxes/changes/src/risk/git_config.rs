//! Reading git's configuration files. Text that git might read otherwise than this does is not read at all.

/// A key as `section.subsection.name`, with section and name in lower case, and its value.
pub type Setting = (String, String);

pub fn parse(text: &str) -> Option<Vec<Setting>> {
    let text = text.replace("\r\n", "\n");
    if text.contains(|it: char| it.is_control() && it != '\n' && it != '\t') {
        return None;
    }
    let (mut rest, mut section, mut settings) = (text.trim_start_matches('\u{feff}'), String::new(), Vec::new());
    loop {
        rest = rest.trim_ascii_start();
        if rest.is_empty() {
            return Some(settings);
        } else if rest.starts_with(['#', ';']) {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(header) = rest.strip_prefix('[') {
            (section, rest) = parse_header(header)?;
        } else {
            let (name, after) = split_name(rest).filter(|(name, _)| !name.contains('.'))?;
            let value;
            (value, rest) = match after.trim_start_matches([' ', '\t']) {
                after if after.is_empty() || after.starts_with('\n') => ("true".into(), after),
                after => parse_value(after.strip_prefix('=')?)?,
            };
            settings.push((format!("{section}.{name}"), value));
        }
    }
}

fn split_name(text: &str) -> Option<(String, &str)> {
    let length = text.find(|it: char| !it.is_ascii_alphanumeric() && it != '-' && it != '.').unwrap_or(text.len());
    (length > 0).then(|| (text[..length].to_ascii_lowercase(), &text[length..]))
}

/// From after the opening bracket.
fn parse_header(text: &str) -> Option<(String, &str)> {
    let (mut section, rest) = split_name(text)?;
    if let Some(rest) = rest.strip_prefix(']') {
        return Some((section, rest));
    }
    let mut letters = rest.trim_start_matches([' ', '\t']).strip_prefix('"')?.chars();
    section.push('.');
    loop {
        match letters.next().filter(|it| *it != '\n')? {
            '"' => return Some((section, letters.as_str().strip_prefix(']')?)),
            '\\' => section.push(letters.next().filter(|it| *it != '\n')?),
            letter => section.push(letter),
        }
    }
}

/// From after the equals sign.
fn parse_value(text: &str) -> Option<(String, &str)> {
    let (mut letters, mut value, mut is_quoted) = (text.trim_start_matches([' ', '\t']).chars(), String::new(), false);
    // Spaces at the end count only in quotes.
    let mut kept = 0;
    loop {
        let rest = letters.as_str();
        match letters.next().unwrap_or('\n') {
            '\n' if is_quoted => return None,
            '\n' | '#' | ';' if !is_quoted => return Some((value[..kept].into(), rest)),
            space @ (' ' | '\t') if !is_quoted => {
                value.push(space);
                continue;
            }
            '"' => is_quoted = !is_quoted,
            '\\' => match letters.next()? {
                '\n' => {}
                'n' => value.push('\n'),
                't' => value.push('\t'),
                'b' => value.push('\x08'),
                letter @ ('\\' | '"') => value.push(letter),
                _ => return None,
            },
            letter => value.push(letter),
        }
        kept = value.len();
    }
}

/// A key's section and name.
pub fn ends(key: &str) -> (&str, &str) {
    (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default())
}
