//! The scanners that a box's rules ask for.

use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, Result};
use cordon_guard::Scanner;
use cordon_guard::scanners::{Code, Forbidden, Heap, Output, Program};
use cordon_store::GuardRules;

pub fn for_processes(rules: &GuardRules) -> Result<Vec<Box<dyn Scanner>>> {
    let mut scanners: Vec<Box<dyn Scanner>> =
        vec![Box::new(Program::new(forbidden(rules)?)), Box::new(Heap::default()), Box::new(Code::default())];
    scanners.extend(output(rules)?.map(|scanner| Box::new(scanner) as _));
    if !rules.yara.is_empty() {
        scanners.push(yara(&rules.yara)?);
    }
    Ok(scanners)
}

pub fn forbidden(rules: &GuardRules) -> Result<Vec<Forbidden>> {
    rules
        .forbid_programs
        .iter()
        .map(|text| {
            text.parse().map_err(|why| Diagnostic::new(format_args!("{text:?}: {why}"), "correct it in the policy"))
        })
        .collect()
}

pub fn output(rules: &GuardRules) -> Result<Option<Output>> {
    let texts = Some(&*rules.forbid_output).filter(|texts| !texts.is_empty());
    texts.map(Output::new).transpose().map_err(Diagnostic::from_message).cannot("use forbid_output")
}

#[cfg(feature = "yara")]
fn yara(paths: &[PathBuf]) -> Result<Box<dyn Scanner>> {
    let read = |path: &PathBuf| {
        let text = crate::spec::policy::read_text(path).cannot_at("read the YARA rules", path)?;
        Ok((path.to_string_lossy().into_owned(), text))
    };
    let files = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    let compiled = cordon_guard::scanners::Yara::new(files.iter().map(|(name, text)| (&**name, &**text)));
    Ok(Box::new(compiled.map_err(|account| Diagnostic::new("cannot use the YARA rules", account))?))
}

#[cfg(not(feature = "yara"))]
fn yara(paths: &[PathBuf]) -> Result<Box<dyn Scanner>> {
    let cause = format!("cannot apply the YARA rules {:?}: this cordon was built without YARA", paths[0]);
    Err(Diagnostic::new(cause, "install it again with `--features yara`, or take `yara` out of the policy"))
}
