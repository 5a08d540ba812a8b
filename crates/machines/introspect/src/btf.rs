//! The kernel's description of its own types, in the BPF Type Format.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::{Error, Result};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const MALFORMED: Error = Error::Malformed("the kernel's BTF");
/// How deep aliases, arrays and unnamed members may nest.
pub const MAX_NESTING: usize = 32;
const MAX_FIELDS: usize = 1 << 12;
const LONGEST_NAME: usize = 256;

pub type TypeId = u32;
/// An offset among the strings.
pub type Name = u32;

pub struct Type {
    pub name: Name,
    pub kind: Kind,
}

pub enum Kind {
    Void,
    Integer {
        size: u32,
        is_signed: bool,
        is_bool: bool,
    },
    Float {
        size: u32,
    },
    Pointer(TypeId),
    Array {
        of: TypeId,
        count: u32,
    },
    Record(Box<Record>),
    Enum {
        size: u32,
        is_signed: bool,
        values: Vec<(Name, i64)>,
    },
    /// A record that is named, and may be described elsewhere.
    Forward,
    /// A typedef or a qualifier.
    Alias(TypeId),
    Function,
}

pub struct Record {
    pub size: u32,
    pub is_union: bool,
    members: Vec<(Name, Field)>,
    fields: OnceLock<HashMap<Box<str>, Field>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub of: TypeId,
    pub bit_offset: u64,
    /// 0 unless it is a bit field.
    pub bits: u8,
}

pub struct Btf {
    types: Vec<Type>,
    strings: String,
    /// The records by name. Where two have one name, the first is kept.
    records: HashMap<Box<str>, TypeId>,
}

impl Btf {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (types, strings) = sections(bytes).ok_or(MALFORMED)?;
        let words = Vec::from_iter(types.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let (mut words, mut types) = (&words[..], vec![Type { name: 0, kind: Kind::Void }]);
        while !words.is_empty() {
            types.push(next_type(&mut words).ok_or(MALFORMED)?);
        }
        let mut btf = Self { types, strings: strings.into(), records: HashMap::new() };
        let records = btf.types().rev().filter(|(_, it)| matches!(it.kind, Kind::Record(_)));
        btf.records = records.map(|(id, it)| (btf.name(it.name).into(), id)).collect();
        Ok(btf)
    }

    pub(crate) fn types(&self) -> impl DoubleEndedIterator<Item = (TypeId, &Type)> {
        self.types.iter().enumerate().map(|(id, it)| (id as TypeId, it))
    }

    pub(crate) fn name(&self, name: Name) -> &str {
        let rest = self.strings.get(name as usize..).unwrap_or_default();
        rest.bytes().take(LONGEST_NAME).position(|byte| byte == 0).map_or("", |length| &rest[..length])
    }

    pub fn record(&self, name: &str) -> Result<TypeId> {
        self.records.get(name).copied().ok_or_else(|| Error::Lacks(format!("struct {name}")))
    }

    /// The type itself, behind its aliases. What makes no sense is void.
    pub(crate) fn resolve(&self, mut id: TypeId) -> (TypeId, &Type) {
        for _ in 0..MAX_NESTING {
            match self.types.get(id as usize) {
                Some(Type { kind: Kind::Alias(other), .. }) => id = *other,
                Some(Type { kind: Kind::Forward, name }) if self.records.contains_key(self.name(*name)) => {
                    id = self.records[self.name(*name)];
                }
                Some(found) => return (id, found),
                None => break,
            }
        }
        (0, &self.types[0])
    }

    pub fn size(&self, mut id: TypeId) -> u64 {
        let mut elements: u64 = 1;
        for _ in 0..MAX_NESTING {
            let size = match &self.resolve(id).1.kind {
                Kind::Array { of, count } => {
                    (id, elements) = (*of, elements.saturating_mul((*count).into()));
                    continue;
                }
                Kind::Integer { size, .. } | Kind::Float { size } | Kind::Enum { size, .. } => *size,
                Kind::Record(record) => record.size,
                Kind::Pointer(_) => 8,
                _ => 0,
            };
            return elements.saturating_mul(size.into());
        }
        0
    }

    pub fn field(&self, id: TypeId, name: &str) -> Result<Field> {
        let Type { kind, name: outer } = self.resolve(id).1;
        let Kind::Record(record) = kind else { return Err(Error::Lacks(name.into())) };
        let fields =
            record.fields.get_or_init(|| self.fields(record).into_iter().map(|(name, it)| (name.into(), it)).collect());
        fields.get(name).copied().ok_or_else(|| Error::Lacks(format!("{}.{name}", self.name(*outer))))
    }

    /// A record's named members, and those of its unnamed ones.
    pub(crate) fn fields(&self, record: &Record) -> Vec<(&str, Field)> {
        let (mut fields, mut open) = (Vec::new(), vec![(0, record.members.iter())]);
        for _ in 0..MAX_FIELDS {
            let Some((base, members)) = open.last_mut() else { break };
            let Some((name, field)) = members.next() else {
                open.pop();
                continue;
            };
            let field = Field { bit_offset: *base + field.bit_offset, ..*field };
            match (self.name(*name), &self.resolve(field.of).1.kind) {
                ("", Kind::Record(inner)) => open.push((field.bit_offset, inner.members.iter())),
                ("", _) => {}
                (name, _) => fields.push((name, field)),
            }
        }
        fields
    }
}

fn sections(bytes: &[u8]) -> Option<(&[u8], &str)> {
    let header: &[[u8; 4]; 6] = bytes.as_chunks().0.first_chunk()?;
    let [magic, header, types, types_length, strings, strings_length] = header.map(u32::from_le_bytes);
    let body = bytes.get(header as usize..).filter(|_| magic & 0xff_ffff == MAGIC_AND_VERSION)?;
    let section = |start: u32, length: u32| body.get(start as usize..)?.get(..length as usize);
    Some((section(types, types_length)?, str::from_utf8(section(strings, strings_length)?).ok()?))
}

fn next_type(words: &mut &[u32]) -> Option<Type> {
    let mut take = |count: usize| words.split_off(..count);
    let &[name, info, size] = take(3)? else { return None };
    let (count, flag) = (info as u16 as usize, info >> 31 == 1);
    let kind = match info >> 24 & 0x1f {
        1 => {
            take(1).map(|it| Kind::Integer { size, is_signed: it[0] >> 24 & 1 != 0, is_bool: it[0] >> 24 & 4 != 0 })?
        }
        2 => Kind::Pointer(size),
        3 => take(3).map(|it| Kind::Array { of: it[0], count: it[2] })?,
        kind @ (4 | 5) => {
            let member = |&[name, of, place]: &[u32; 3]| {
                let (bit_offset, bits) = if flag { (place & 0xff_ffff, (place >> 24) as u8) } else { (place, 0) };
                (name, Field { of, bit_offset: bit_offset.into(), bits })
            };
            let members = take(3 * count)?.as_chunks().0.iter().map(member).collect();
            Kind::Record(Box::new(Record { size, is_union: kind == 5, members, fields: OnceLock::new() }))
        }
        6 => {
            let value = |&[name, value]: &[u32; 2]| (name, if flag { (value as i32).into() } else { value.into() });
            Kind::Enum { size, is_signed: flag, values: take(2 * count)?.as_chunks().0.iter().map(value).collect() }
        }
        19 => {
            let value = |&[name, low, high]: &[u32; 3]| (name, i64::from(high) << 32 | i64::from(low));
            Kind::Enum { size, is_signed: flag, values: take(3 * count)?.as_chunks().0.iter().map(value).collect() }
        }
        7 => Kind::Forward,
        8..=11 | 18 => Kind::Alias(size),
        13 => take(2 * count).map(|_| Kind::Function)?,
        16 => Kind::Float { size },
        // A function's declaration, a variable, a declaration's tag, a section: none is the type of anything.
        12 => Kind::Void,
        14 | 17 => take(1).map(|_| Kind::Void)?,
        15 => take(3 * count).map(|_| Kind::Void)?,
        _ => return None,
    };
    Some(Type { name, kind })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn btf(types: &[&[u32]]) -> Result<Btf> {
        let (types, strings) = (types.concat(), b"\0outer\0count\0");
        let length = 4 * types.len() as u32;
        let words = [&[MAGIC_AND_VERSION, 24, 0, length, length, strings.len() as u32], &types[..]].concat();
        Btf::parse(&Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes).chain(*strings)))
    }

    #[test]
    fn a_field_is_found_inside_an_unnamed_member() {
        let integer = [0, 1 << 24, 4, 32];
        let union = [0, 1 << 31 | 5 << 24 | 1, 4, 7, 1, 3 << 24 | 2];
        let btf = btf(&[&integer, &union, &[1, 4 << 24 | 1, 12, 0, 2, 64]]).unwrap();
        let outer = btf.record("outer").unwrap();
        assert_eq!((btf.size(outer), btf.field(outer, "count")), (12, Ok(Field { of: 1, bit_offset: 66, bits: 3 })));
        assert_eq!(btf.field(outer, "other"), Err(Error::Lacks("outer.other".into())));
    }

    #[test]
    fn types_that_contain_themselves_come_to_an_end() {
        let btf = btf(&[&[1, 4 << 24 | 2, 8, 0, 1, 0, 0, 1, 0], &[0, 8 << 24, 2], &[0, 3 << 24, 0, 3, 0, 9]]).unwrap();
        assert!(btf.field(1, "count").is_err());
        assert_eq!([btf.size(2), btf.size(3), btf.size(99)], [0; 3]);
    }
}
