//! The commands that make, run and remove boxes.

use std::process::ExitCode;

use cordon_sandbox::{BoxName, BoxOptions, Error, Home};

use crate::failure::{Failure, OWN_ERROR};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a box without running anything in it
    Create { name: BoxName },
}

impl Command {
    pub fn execute(self, home: &Home) -> anyhow::Result<ExitCode> {
        let Self::Create { name } = self;
        match home.create_box(&name, BoxOptions::default()) {
            Err(Error::Exists(_)) => {
                Err(Failure::new(format_args!("box \"{name}\" exists"), "choose another name").with_status(OWN_ERROR))?
            }
            made => made?,
        };
        Ok(ExitCode::SUCCESS)
    }
}
