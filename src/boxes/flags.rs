//! The box options, as flags.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};
use cordon_base::{Diagnostic, Size};
use cordon_gate::net::{Allow, Publish};
use cordon_sandbox::{BoxOptions, GuardRules, Quotas, ScreenSize, check_pattern, is_pattern, resolve_links};

use crate::failure::say;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Box options (remembered by the box)")]
pub struct BoxFlags {
    /// Allow outbound network, though never to the host's loopback
    #[arg(long)]
    pub net: bool,
    /// Allow outbound network to this host, and to no other that is not named
    #[arg(long, value_name = "HOST[:PORT]", value_parser = checked::<Allow>)]
    pub allow: Vec<String>,
    /// Publish a port of the box on the host, by default at 127.0.0.1
    #[arg(short, long, value_name = "[ADDR:]HOSTPORT:BOXPORT[/udp]", value_parser = checked::<Publish>)]
    pub publish: Vec<String>,
    /// Pass a variable that would be withheld as a credential, or set one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub env: Vec<String>,
    /// Make folders or files look empty, as stores of credentials such as ~/.ssh do by default
    #[arg(long, value_name = "PATTERN")]
    pub hide: Vec<PathBuf>,
    /// Show a folder or file that would be hidden, also one in a hidden folder
    #[arg(long, value_name = "PATH")]
    pub expose: Vec<PathBuf>,
    /// Be uid 0 inside, able to write system folders, with no privilege on the host
    #[arg(long)]
    pub root: bool,
    /// Give the box an X server of its own, shown in a window if there is a desktop
    #[arg(long)]
    pub display: bool,
    /// The same, with a screen of this size [default: 1280x800]
    #[arg(long, value_name = "WIDTHxHEIGHT")]
    pub display_size: Option<ScreenSize>,
    /// Limit memory, as in 128M or 1.5G
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Limit processor time to that of N processors
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    pub cpus: Option<f64>,
    /// Run at this priority, from -20 (highest) to 19
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-20..=19))]
    pub nice: Option<i32>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4_000_000))]
    pub pids: Option<u32>,
    /// Limit the size of the box's changes
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// Read these options from a TOML file; flags win
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Only a policy has these.
    #[arg(skip)]
    pub rules: GuardRules,
}

impl BoxFlags {
    /// The options that these flags mention, checked, with absolute paths.
    pub fn resolve(&self) -> Result<BoxOptions> {
        let options = self.resolve_for_machine()?;
        cordon_sandbox::explain_quotas(&options.quotas)?;
        Ok(options)
    }

    /// The same with quotas unchecked, since a machine has its own rules for them.
    pub fn resolve_for_machine(&self) -> Result<BoxOptions> {
        let policy = self.policy.as_deref().map(|file| crate::policy::load(&absolute(file)?)).transpose()?;
        let options = policy.unwrap_or_default().options()?.overridden_by(&self.options()?);
        check(&options)?;
        Ok(options)
    }

    fn options(&self) -> Result<BoxOptions> {
        let bytes = |size: Option<Size>| size.map(|Size(bytes)| bytes);
        Ok(BoxOptions {
            net: self.net,
            allow: self.allow.clone(),
            publish: self.publish.clone(),
            env: self.env.iter().cloned().collect(),
            hide: self.hide.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
            expose: self.expose.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
            root: self.root,
            display: self.display || self.display_size.is_some(),
            display_size: self.display_size,
            machine: false,
            quotas: Quotas {
                memory: bytes(self.memory),
                cpus: self.cpus,
                nice: self.nice,
                pids: self.pids,
                disk: bytes(self.disk),
            },
            guard: self.rules.clone(),
        })
    }
}

fn checked<T: FromStr>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>().map(|_| text.to_owned())
}

fn parse_variable(text: &str) -> Result<String, &'static str> {
    let name = text.split('=').next().unwrap_or_default();
    let is_name = !name.is_empty() && !name.contains(char::is_whitespace) && !text.contains('\0');
    is_name.then(|| text.to_owned()).ok_or("give the name of a variable, or NAME=VALUE")
}

fn parse_cpus(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cpus| (0.01..=65536.0).contains(cpus)).ok_or("give a number of processors, at least 0.01")
}

/// A shell leaves the `~` of `--hide=~/x` alone.
fn absolute(path: &Path) -> Result<PathBuf> {
    let at_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(std::path::absolute(at_home.as_deref().unwrap_or(path))?.components().collect())
}

/// Refuses what would not do what the user thinks, before the box remembers it.
fn check(options: &BoxOptions) -> Result<()> {
    for path in &options.hide {
        let is_root = resolve_links(path).parent().is_none();
        ensure!(
            !is_root,
            Diagnostic::new("cannot hide /: nothing would be left to run", "hide the folders that hold secrets")
        );
        ensure!(
            !["/proc", "/sys"].iter().any(|own| resolve_links(path).starts_with(own)),
            Diagnostic::new(
                format_args!("cannot hide {path:?}"),
                "a box has its own /proc and /sys, which --hide does not alter"
            )
        );
        if !is_pattern(path) && path.try_exists().is_ok_and(|exists| !exists) {
            say(format_args!("{path:?} does not exist; it will be hidden should it appear"));
        }
    }
    Ok(options.hide.iter().chain(&options.expose).try_for_each(|pattern| check_pattern(pattern))?)
}
