//! Making an interactive shell's prompt say which box it is in.
//!
//! A start-up file sets the prompt after the environment has, so each shell needs a way of its own.

use std::ffi::OsStr;
use std::path::Path;

use cordon_sys::command::CommandSpec;

/// Bash runs this before each prompt.
const FOR_BASH: &str = r#"[[ $PS1 == *"(cordon:"* ]] || PS1="(cordon:$CORDON_BOX) $PS1""#;
const FOR_FISH: &str = "functions --copy fish_prompt cordon_prompt
    function fish_prompt; set -l lines (cordon_prompt); printf '(cordon:%s) ' $CORDON_BOX; string join \\n -- $lines; end";

/// Does nothing unless the command is a shell with no arguments. `name` is that of the box.
pub fn mark(command: &mut CommandSpec, name: &str) {
    let [program] = &command.argv[..] else { return };
    let (variable, value) = match Path::new(program).file_name().and_then(OsStr::to_str) {
        Some("bash") => ("PROMPT_COMMAND", FOR_BASH.to_owned()),
        Some("sh" | "ash" | "dash" | "ksh" | "mksh") => ("PS1", format!("(cordon:{name}) $ ")),
        // The prompt at the right is the one that start-up files seldom set.
        Some("zsh") => ("RPROMPT", format!("(cordon:{name})")),
        Some("fish") => return command.argv.extend(["--init-command".into(), FOR_FISH.into()]),
        _ => return,
    };
    command.set(variable.as_ref(), value.as_ref());
}
