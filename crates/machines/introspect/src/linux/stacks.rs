//! The kernel's stacks, unwound by its ORC tables.

use super::{Module, relative};
use crate::object::Object;
use crate::{Result, View};

const MAX_CALLS: usize = 64;
/// `ORC_REG_PREV_SP`, `ORC_REG_BP` and `ORC_REG_SP`.
const CALLERS_SP: u64 = 1;
const BP: u64 = 4;
const SP: u64 = 5;

#[derive(Clone, Copy)]
struct Frame {
    ip: u64,
    sp: u64,
    bp: u64,
}

impl View<'_> {
    /// `ip`, and the return address of each call that led to it since the kernel was entered.
    pub fn stack(&self, ip: u64, sp: u64, bp: u64) -> Vec<u64> {
        // A call may be the last instruction of its function, so it is looked up by its own last byte.
        let mut back = 0;
        let caller = |frame: &Frame| self.caller(*frame, std::mem::replace(&mut back, 1)).ok()?;
        std::iter::successors(Some(Frame { ip, sp, bp }), caller).take(MAX_CALLS).map(|frame| frame.ip).collect()
    }

    /// The module, hidden or not, whose code is at `address`.
    pub fn module_at(&self, address: u64) -> Result<Option<Module<'_>>> {
        let known = self.modules()?.into_iter().chain(self.modules_by_other_ways()?);
        Ok(known.into_iter().find(|module| matches!(module.code_around(address), Ok(Some(_)))))
    }

    fn caller(&self, frame: Frame, back: u64) -> Result<Option<Frame>> {
        let Some(rule) = self.rule(frame.ip.wrapping_sub(back))? else { return Ok(None) };
        // 6.3 renumbered the types as it replaced `end` with `signal`.
        let call = if rule.at("end").is_ok() { 0 } else { 2 };
        let offset = |base: u64, name| rule.number(name).map(|it| base.wrapping_add_signed((it as i16).into()));
        let sp = match rule.number("sp_reg")? {
            _ if rule.number("type")? != call => return Ok(None),
            SP => offset(frame.sp, "sp_offset")?,
            BP => offset(frame.bp, "sp_offset")?,
            _ => return Ok(None),
        };
        let bp = match rule.number("bp_reg")? {
            CALLERS_SP => self.space.word(offset(sp, "bp_offset")?)?,
            BP => self.space.word(offset(frame.bp, "bp_offset")?)?,
            _ => frame.bp,
        };
        Ok(Some(Frame { ip: self.space.word(sp.wrapping_sub(8))?, sp, bp }))
    }

    /// The `orc_entry` for an instruction.
    fn rule(&self, ip: u64) -> Result<Option<Object<'_>>> {
        let (starts, count, rules) = match self.module_at(ip)? {
            Some(Module(it)) => {
                (it.number("arch.orc_unwind_ip")?, it.number("arch.num_orcs")?, it.number("arch.orc_unwind")?)
            }
            None if self.kernel.text()?.contains(&ip) => {
                let starts = self.kernel.address("__start_orc_unwind_ip")?;
                let count = self.kernel.address("__stop_orc_unwind_ip")?.wrapping_sub(starts) / 4;
                (starts, count, self.kernel.address("__start_orc_unwind")?)
            }
            None => return Ok(None),
        };
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            let place = starts.wrapping_add(middle.wrapping_mul(4));
            if relative(place, self.space.array(place)?) <= ip { low = middle + 1 } else { high = middle }
        }
        let size = self.object("orc_entry", 0)?.size();
        low.checked_sub(1)
            .map(|index| self.object("orc_entry", rules.wrapping_add(index.wrapping_mul(size))))
            .transpose()
    }
}
