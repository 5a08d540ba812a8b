//! The fast part of the system-call table, boiled down at compile time so that the image holds no names.

use cordon_abi::{Args, COMMANDS, ROWS, Shape, Support, Traits};

#[derive(Clone, Copy)]
struct Entry {
    number: u16,
    /// For a command: the argument, the mask and the code that select it. A mask of 0 selects all.
    arg: u8,
    mask: u32,
    code: u32,
    /// A refusal's errno needs no kernel, so the agent gives that too.
    answer: Result<Shape, i32>,
}

const NUMBERS: usize = ROWS[ROWS.len() - 1].number as usize + 1;
const COUNT: usize = gather::<0>().1;
static ENTRIES: [Entry; COUNT] = gather().0;
/// The first entry of each call.
static FIRST: [u8; NUMBERS] = {
    let (entries, mut first, mut index) = (gather::<COUNT>().0, [u8::MAX; NUMBERS], COUNT);
    assert!(COUNT < u8::MAX as usize);
    while index > 0 {
        index -= 1;
        first[entries[index].number as usize] = index as u8;
    }
    first
};

/// The first `N` entries, and how many there are.
const fn gather<const N: usize>() -> ([Entry; N], usize) {
    let mut entries = [Entry { number: 0, arg: 0, mask: 0, code: 0, answer: Err(0) }; N];
    let (mut count, mut index) = (0, 0);
    while index < ROWS.len() * COMMANDS.len() {
        let (row, command) = (&ROWS[index / COMMANDS.len()], &COMMANDS[index % COMMANDS.len()]);
        let number = row.number as u16;
        let entry = match row.support {
            Support::ByCommand { arg, mask, .. } => match command.support {
                _ if command.call != row.number => None,
                Ok(shape) if !shape.is(Traits::FAST) => None,
                Ok(shape) => Some(Entry { number, arg, mask, code: command.code, answer: Ok(shape) }),
                Err(refusal) if refusal.is_fast() => {
                    Some(Entry { number, arg, mask, code: command.code, answer: Err(refusal.errno) })
                }
                Err(_) => None,
            },
            other => {
                index += COMMANDS.len() - 1;
                match other {
                    Support::Recorded(shape) if shape.is(Traits::FAST) => {
                        Some(Entry { number, arg: 0, mask: 0, code: 0, answer: Ok(shape) })
                    }
                    _ => None,
                }
            }
        };
        if let Some(entry) = entry {
            if count < N {
                entries[count] = entry;
            }
            count += 1;
        }
        index += 1;
    }
    (entries, count)
}

/// The shape of a fast call, or the errno of a refused one that is common enough to be answered here.
pub fn lookup(number: u32, args: &Args) -> Option<&'static Result<Shape, i32>> {
    let entries = ENTRIES.get(usize::from(*FIRST.get(number as usize)?)..)?;
    let mut entries = entries.iter().take_while(|entry| u32::from(entry.number) == number);
    entries.find(|entry| args[usize::from(entry.arg)] as u32 & entry.mask == entry.code).map(|entry| &entry.answer)
}
