//! Which of the caller's variables a command gets.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};

use cordon_base::{Diagnostic, Result, escape};
use cordon_secrets::is_credential;
use cordon_store::BoxOptions;
use cordon_sys::command::CommandSpec;

use crate::spec::RunSpec;

/// Returns `options` as a box may store them: of a credential, only the name.
pub fn without_credentials(mut options: BoxOptions) -> BoxOptions {
    let stored = |variable: &String| match variable.split_once('=') {
        Some((name, value)) if is_credential(name.as_ref(), value.as_ref()) => name.to_owned(),
        _ => variable.clone(),
    };
    options.env = options.env.iter().map(stored).collect();
    options
}

/// What became of a command's credentials.
pub struct Filtered {
    /// The names of those that it keeps.
    pub passed: Vec<String>,
    /// What to tell the user of the others.
    pub note: Option<String>,
}

/// Takes each credential out of `command` unless it is `asked` for, and sets those of `asked` that have a value.
pub fn filter(command: &mut CommandSpec, asked: &BTreeSet<String>) -> Filtered {
    let is_asked = |name: &OsStr| asked.iter().any(|variable| variable.split('=').next() == name.to_str());
    let secret = command.variables().filter(|(name, value)| is_credential(name, value) && !is_asked(name));
    let withheld: BTreeSet<OsString> = secret.map(|(name, _)| name.to_owned()).collect();
    for name in &withheld {
        command.unset(name);
    }
    let mut passed = Vec::new();
    for variable in asked {
        let (name, value) = match variable.split_once('=') {
            Some((name, value)) => (name, Some(value.into())),
            None => (&**variable, command.variable(variable).map(OsStr::to_owned)),
        };
        let Some(value) = value else { continue };
        command.set(name.as_ref(), &value);
        if is_credential(name.as_ref(), &value) {
            passed.push(name.to_owned());
        }
    }
    let names = Vec::from_iter(withheld.iter().map(|name| escape(name).to_string())).join(", ");
    Filtered {
        passed,
        note: (!names.is_empty()).then(|| format!("withheld {names} as secret; pass one with --env NAME")),
    }
}

/// Returns the command of a stored service, with its credentials from this process.
pub fn supply(service: &RunSpec) -> Result<CommandSpec> {
    let mut command = service.command.clone();
    for name in &service.credentials {
        let cause = format_args!("the service needs the variable {name}, whose value is a secret and was not stored");
        let value = env::var_os(name).ok_or_else(|| Diagnostic::new(cause, "set it for this command"))?;
        command.set(name.as_ref(), &value);
    }
    Ok(command)
}
