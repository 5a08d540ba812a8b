//! Which files a shell script sources or runs, as far as that shows without running it.
//!
//! Every branch counts, so a variable has all the values that it is given. What cannot be known becomes `*`.

use std::collections::HashMap;
use std::path::Path;

const MAX_VALUES: usize = 32;
const LONGEST_WORD: usize = 1024;
const DEEPEST: usize = 4;

/// Words that may stand before a command.
const LEADS: &str = "! { if then else elif do while until and or not begin builtin command exec eval env nohup time \
    export local declare typeset readonly";
const INTERPRETERS: &str = "sh bash dash zsh fish python python3 node perl ruby run run-shell exec-once exec_always";

pub enum Mention {
    Sourced(String),
    Run(String),
}

pub struct Shell {
    variables: HashMap<String, Vec<String>>,
}

impl Shell {
    /// Makes a shell with this process's environment.
    pub fn new(home: Option<&Path>) -> Self {
        let home = home.map(|home| ("HOME".into(), home.into()));
        let all = std::env::vars_os().chain(home).filter(|(_, value)| !value.is_empty());
        let text = all.filter_map(|(name, value)| Some((name.into_string().ok()?, vec![value.into_string().ok()?])));
        Self { variables: text.collect() }
    }

    /// Takes in a command of the script at `script`, and returns the files that it names.
    pub fn follow(&mut self, command: &[String], script: &Path) -> Vec<Mention> {
        self.variables.extend(["0", "BASH_SOURCE"].map(|name| (name.into(), vec![script.to_string_lossy().into()])));
        let words = Vec::from_iter(command.iter().map(String::as_str).filter(|word| !word.starts_with('-')));
        let is_among = |word: &str, list: &str| list.split_whitespace().any(|it| it == word);
        let mut words = &words[..];
        loop {
            let (kind, named): (fn(String) -> Mention, _) = match *words {
                [] => return Vec::new(),
                [lead, ..] if is_among(lead, LEADS) => {
                    words = &words[1..];
                    continue;
                }
                ["for", name, "in", ref values @ ..] | ["set" | "setenv" | "foreach", name, ref values @ ..] => {
                    self.assign(name, values);
                    return Vec::new();
                }
                [first, ref rest @ ..] => match first.split_once('=') {
                    // A line of a systemd unit or a desktop entry.
                    Some((key, program)) if key.starts_with("Exec") => {
                        (Mention::Run, vec![program.trim_start_matches(['-', '@', '+', '!'])])
                    }
                    Some((name, value)) => {
                        self.assign(name, &[value]);
                        words = rest;
                        continue;
                    }
                    None if first == "." || first == "source" => {
                        (Mention::Sourced, rest.iter().take(1).copied().collect())
                    }
                    None if is_sourcing(first) => (Mention::Sourced, rest.to_vec()),
                    None if is_among(first.rsplit('/').next().unwrap_or(first), INTERPRETERS) => {
                        (Mention::Run, rest.iter().take(1).copied().collect())
                    }
                    None => (Mention::Run, vec![first]),
                },
            };
            return named.iter().flat_map(|word| self.expand(word)).map(kind).collect();
        }
    }

    fn assign(&mut self, name: &str, words: &[&str]) {
        let mut values = Vec::from_iter(words.iter().take(MAX_VALUES).flat_map(|word| self.expand(word)));
        let earlier = self.variables.remove(name).unwrap_or_default();
        values.extend(Vec::from_iter(earlier.into_iter().filter(|value| !values.contains(value))));
        values.truncate(MAX_VALUES);
        self.variables.insert(name.into(), values);
    }

    /// All that a word may stand for, but for what starts with the unknown.
    pub fn expand(&self, word: &str) -> Vec<String> {
        let mut all = self.expand_within(word, 0);
        all.retain(|text| !text.is_empty() && !text.starts_with('*'));
        all
    }

    fn expand_within(&self, word: &str, depth: usize) -> Vec<String> {
        if depth > DEEPEST || word.len() > LONGEST_WORD {
            return vec!["*".into()];
        }
        let (mut all, mut rest) = (vec![String::new()], word);
        while let Some(first) = rest.chars().next() {
            let enclosed =
                |open: usize| (&rest[open + 1..closing(rest, open)], rest.len().min(closing(rest, open) + 1));
            let (mut parts, length) = match rest.as_bytes() {
                [b'~'] | [b'~', b'/', ..] if rest.len() == word.len() => (self.parameter("HOME", depth), 1),
                [b'$', b'{', ..] => (self.parameter(enclosed(1).0, depth), enclosed(1).1),
                [b'$', b'(', ..] => (self.output(enclosed(1).0, depth), enclosed(1).1),
                [b'$', ..] => (self.parameter(name_in(&rest[1..]), depth), 1 + name_in(&rest[1..]).len()),
                [b'{', ..] => {
                    let choices = enclosed(0).0.split(',').take(MAX_VALUES);
                    (choices.flat_map(|it| self.expand_within(it, depth + 1)).collect(), enclosed(0).1)
                }
                [b'[', ..] => (Vec::new(), rest.find(']').map_or(1, |end| end + 1)),
                [b'?', ..] => (Vec::new(), 1),
                _ => {
                    let special = rest[first.len_utf8()..].find(['$', '{', '[', '?']);
                    let length = special.map_or(rest.len(), |at| at + first.len_utf8());
                    (vec![rest[..length].into()], length)
                }
            };
            parts.extend(parts.is_empty().then(|| "*".into()));
            let joined = all.iter().flat_map(|start| parts.iter().map(move |part| format!("{start}{part}")));
            all = joined.take(MAX_VALUES).filter(|text| text.len() <= LONGEST_WORD).collect();
            rest = &rest[length..];
        }
        all
    }

    /// The values of `${text}`.
    fn parameter(&self, text: &str, depth: usize) -> Vec<String> {
        let name = name_in(text);
        let (values, operator) = (self.variables.get(name).into_iter().flatten(), &text[name.len()..]);
        if operator.ends_with("%/*") || operator.ends_with(":h") {
            return values.map(|path| directory_of(path)).collect();
        }
        let fallback = operator.trim_start_matches(':').strip_prefix(['-', '=']);
        values.cloned().chain(fallback.into_iter().flat_map(|word| self.expand_within(word, depth + 1))).collect()
    }

    /// The values of `$(text)`, for the commands by which scripts find their neighbours.
    fn output(&self, text: &str, depth: usize) -> Vec<String> {
        let command = commands(text)
            .pop()
            .filter(|it| it[0] != "pwd")
            .or_else(|| commands(text).into_iter().rfind(|it| it[0] == "cd"));
        let Some([program, arguments @ ..]) = command.as_deref() else { return Vec::new() };
        let operand = arguments.iter().find(|word| !word.starts_with('-'));
        let values = operand.into_iter().flat_map(|word| self.expand_within(word, depth + 1));
        match program.as_str() {
            "dirname" => values.map(|path| directory_of(&path)).collect(),
            "cd" | "realpath" | "readlink" | "echo" | "ls" => values.collect(),
            _ => Vec::new(),
        }
    }
}

/// direnv's `source_env`, tmux's `source-file`, SSH's `Include`, and people's own `source_if_exists`.
fn is_sourcing(program: &str) -> bool {
    let program = program.to_ascii_lowercase();
    !program.contains(['/', '$'])
        && (["source", "include", "dotenv"].iter().any(|it| program.contains(it)) || program == "load")
}

fn name_in(text: &str) -> &str {
    &text[..text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len())]
}

fn directory_of(path: &str) -> String {
    path.rsplit_once('/').map_or("*", |(directory, _)| directory).into()
}

/// The place of the bracket that closes the one at `open`, or else the end.
fn closing(text: &str, open: usize) -> usize {
    let mut depth = 0;
    let closes = |byte: u8| {
        depth += i32::from(b"({".contains(&byte)) - i32::from(b")}".contains(&byte));
        depth == 0
    };
    text.bytes().skip(open).position(closes).map_or(text.len(), |length| open + length)
}

/// The simple commands in a script, as words without their quotes. None is empty.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    split(&script.replace("\\\n", ""), 0, &mut all);
    all
}

fn split(script: &str, depth: usize, all: &mut Vec<Vec<String>>) {
    let (mut command, mut word, mut quote, mut in_array) = (Vec::new(), String::new(), None, false);
    // No quote outlasts its line, lest an apostrophe in a here-document hide the rest.
    for line in script.lines() {
        let mut rest = line;
        loop {
            let letter = rest.chars().next().unwrap_or('\n');
            let mut length = letter.len_utf8();
            match letter {
                '$' if quote != Some('\'') && rest[1..].starts_with(['(', '{']) => {
                    length = rest.len().min(closing(rest, 1) + 1);
                    word += &rest[..length];
                    if depth < DEEPEST && rest.starts_with("$(") {
                        split(&rest[2..closing(rest, 1)], depth + 1, all);
                    }
                }
                '\\' => {}
                '"' | '\'' if quote.is_none_or(|open| open == letter) => quote = quote.xor(Some(letter)),
                _ if quote.is_some() && letter != '\n' => word.push(letter),
                '#' if word.is_empty() => length = rest.len(),
                '(' if word.ends_with('=') => {
                    command = vec!["set".into(), name_in(&std::mem::take(&mut word)).into()];
                    in_array = true;
                }
                ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`' | '<' | '>' => {
                    command.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                    in_array &= letter != ')';
                    if !in_array && !command.is_empty() && !" \t<>".contains(letter) {
                        all.push(std::mem::take(&mut command));
                    }
                }
                _ => word.push(letter),
            }
            let Some(after) = rest.get(length..) else { break };
            rest = after;
        }
        quote = None;
    }
}
