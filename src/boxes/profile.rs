//! `profile`.

use std::io::Write;

use anyhow::Result;
use cordon_base::escape_line;
use cordon_runtime::spec::profiles::Profile;

/// Prints the profile `name` as a policy file, or with none, a list of them all.
pub fn print(name: Option<&str>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if let Some(name) = name {
        return Ok(write!(out, "{}", Profile::find(name)?.text)?);
    }
    let names = Profile::names()?;
    let width = names.iter().map(|name| name.chars().count()).fold("PROFILE".len(), usize::max);
    writeln!(out, "{:width$}  {:8}  FOR", "PROFILE", "FROM")?;
    for name in names {
        let profile = Profile::find(&name)?;
        let from = if profile.file.is_some() { "you" } else { "cordon" };
        writeln!(
            out,
            "{}",
            format!("{name:width$}  {from:8}  {}", escape_line(profile.summary().as_bytes())).trim_end()
        )?;
    }
    Ok(())
}
