//! YARA rules over the pages that a program has written.

use std::sync::Arc;
use std::time::Duration;

use cordon_abi::PAGE;
use cordon_tracee::{Doing, Result, procfs};
use zerocopy::IntoBytes;

use crate::{Finding, Scanner, Subject};

/// Rules that take longer over one audit fail the guard.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Yara(Arc<yara_x::Rules>);

impl Yara {
    /// Takes the name and text of each file of rules. An error is the compiler's own account.
    pub fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> std::result::Result<Self, String> {
        let mut compiler = yara_x::Compiler::new();
        for (name, text) in files {
            compiler.new_namespace(name);
            compiler.add_source(yara_x::SourceCode::from(text).with_origin(name)).map_err(|error| error.to_string())?;
        }
        Ok(Self(Arc::new(compiler.build())))
    }
}

impl Scanner for Yara {
    fn name(&self) -> &'static str {
        "yara"
    }

    fn audit(&mut self, subject: &mut Subject) -> Result<Vec<Finding>> {
        let mut blocks = rangemap::RangeSet::new();
        for area in procfs::areas(subject.tid())?.into_iter().filter(|area| area.protection & libc::PROT_WRITE != 0) {
            // A match may begin or end in a page that was written earlier.
            let widened = |pages: std::ops::Range<u64>| {
                (pages.start - PAGE).max(area.range.start)..(pages.end + PAGE).min(area.range.end)
            };
            blocks.extend(subject.written(area.range.clone())?.into_iter().map(widened));
        }
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let mut scanner = yara_x::blocks::Scanner::new(&self.0);
        scanner.set_timeout(TIMEOUT);
        let (mut outcome, mut block, mut end) = (Ok(()), Vec::new(), 0);
        subject.read_each(blocks, |address, words| {
            // A long run comes in pieces, each of which is scanned with the last page of the one before.
            block.drain(..block.len().saturating_sub(if address == end { PAGE as usize } else { 0 }));
            block.extend(words.as_bytes());
            end = address + 8 * words.len() as u64;
            if outcome.is_ok() {
                outcome = scanner.scan(end as usize - block.len(), &block).map(drop);
            }
        })?;
        let results = outcome.and_then(|()| scanner.finish());
        let results =
            results.map_err(|error| std::io::Error::other(error.to_string())).doing("apply the YARA rules")?;
        let finding = |rule: yara_x::Rule| {
            let first = rule.patterns().flat_map(|pattern| pattern.matches()).map(|it| it.range().start as u64).min();
            let place = first.map(|address| format!(" at {address:#x}")).unwrap_or_default();
            let summary = format!("the rule {} of {} matches memory{place}", rule.identifier(), rule.namespace());
            Finding { damage: first.map(|address| (address, Vec::new())), ..Finding::new(summary) }
        };
        Ok(results.matching_rules().map(finding).collect())
    }
}
