//! `pcap`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cordon_base::{Diagnostic, escape};
use cordon_inspect::{Captured, count};
use cordon_store::Home;

use super::rec::{Rec, warn_if_contradicted};
use crate::draft::Draft;
use crate::failure::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rec: Rec,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn write(home: &Home, Args { rec, output }: Args) -> Result<()> {
    let mut draft = Draft::of(&output, home)?;
    let remedy = "give -o a file, or pipe them into `tshark -r -`";
    ensure!(!draft.out.get_ref().is_terminal(), Diagnostic::new("packets would garble the terminal", remedy));
    let Captured { conversations, packets, unseen, withheld, may_overstate } = rec.examine(home, |replayer| {
        warn_if_contradicted(replayer)?;
        replayer.write_pcap(&mut draft.out, &output, home.path())
    })?;
    draft.finish()?;
    let conversations = count(conversations as u64, "conversation");
    say(format_args!("wrote {} of {conversations} to {}", count(packets, "packet"), escape(&output)));
    if withheld > 0 {
        say(format_args!("left out {} that programs sent and the gate withheld", count(withheld, "byte")));
    }
    if may_overstate {
        say(cordon_inspect::MAY_OVERSTATE_SENT);
    }
    if unseen > 0 {
        say(format_args!("{} that the kernel spliced through a pipe show as lost segments", count(unseen, "byte")));
    }
    Ok(())
}
