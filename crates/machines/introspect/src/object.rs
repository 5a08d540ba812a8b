//! The kernel's data by the names that its source uses, so that one reader serves every version and configuration.

use crate::btf::{Kind, TypeId};
use crate::{AddressSpace, Btf, Error, Kernel, Ram, Result};

/// `PATH_MAX`.
const LONGEST_TEXT: usize = 4096;

/// A kernel as it is in some RAM, for one reading. Its allowance is not renewed.
pub struct View<'a> {
    pub kernel: &'a Kernel,
    pub space: AddressSpace<'a>,
}

impl<'a> View<'a> {
    pub fn new(kernel: &'a Kernel, ram: &'a dyn Ram) -> Self {
        Self { kernel, space: kernel.space(ram) }
    }

    /// The same view, with a whole allowance of its own.
    pub fn afresh(&self) -> Self {
        Self { kernel: self.kernel, space: self.space.afresh() }
    }

    pub(crate) fn object(&self, record: &str, address: u64) -> Result<Object<'_>> {
        Ok(Object::new(self, self.kernel.btf.record(record)?, address))
    }

    /// BTF does not say what type a variable has.
    pub(crate) fn variable(&self, record: &str, name: &'static str) -> Result<Object<'_>> {
        self.object(record, self.kernel.address(name)?)
    }
}

/// A place in the kernel's memory, with a type.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub view: &'a View<'a>,
    pub address: u64,
    of: TypeId,
    /// For a bit field, its first bit and how many bits it has.
    bits: (u8, u8),
}

impl<'a> Object<'a> {
    pub fn new(view: &'a View<'a>, of: TypeId, address: u64) -> Self {
        Self { view, address, of, bits: (0, 0) }
    }

    fn btf(self) -> &'a Btf {
        &self.view.kernel.btf
    }

    fn kind(self) -> &'a Kind {
        &self.btf().resolve(self.of).1.kind
    }

    pub fn size(self) -> u64 {
        self.btf().size(self.of)
    }

    /// A member, of a member and so on. A dot stands for C's `.` or `->`.
    pub fn at(self, path: &str) -> Result<Self> {
        path.split('.').try_fold(self, |outer, name| {
            let outer =
                if let Kind::Pointer(_) = outer.kind() { outer.target()?.ok_or(Error::Unmapped(0))? } else { outer };
            let field = self.btf().field(outer.of, name)?;
            let (address, first_bit) = (outer.address.wrapping_add(field.bit_offset / 8), field.bit_offset as u8 % 8);
            Ok(Self { address, of: field.of, bits: (first_bit, field.bits), ..self })
        })
    }

    /// An element of an array, or of what a pointer points to.
    pub fn index(self, index: u64) -> Result<Self> {
        let first = match self.kind() {
            Kind::Array { of, .. } => Self::new(self.view, *of, self.address),
            _ => self.target()?.ok_or(Error::Unmapped(0))?,
        };
        Ok(Self { address: first.address.wrapping_add(index.wrapping_mul(first.size())), ..first })
    }

    /// What a pointer points to, unless it is null.
    pub fn target(self) -> Result<Option<Self>> {
        let Kind::Pointer(of) = self.kind() else { return Err(Error::Malformed("a pointer's type")) };
        Ok(Some(Self::new(self.view, *of, self.value()?)).filter(|target| target.address != 0))
    }

    pub fn follow(self, path: &str) -> Result<Option<Self>> {
        self.at(path)?.target()
    }

    /// An integer or a pointer, or a record that only wraps one. It is not extended by its sign.
    pub fn value(self) -> Result<u64> {
        let (first, count) = (u32::from(self.bits.0), u32::from(self.bits.1));
        let mut bytes = [0; 8];
        let size = if count == 0 { self.size() as usize } else { (first + count).div_ceil(8) as usize };
        self.view.space.read(self.address, bytes.get_mut(..size).ok_or(Error::Malformed("a number's type"))?)?;
        let word = u64::from_le_bytes(bytes);
        Ok(if count == 0 { word } else { word >> first & u64::MAX >> (64 - count) })
    }

    pub fn number(self, path: &str) -> Result<u64> {
        self.at(path)?.value()
    }

    /// An array of characters, or a pointer to some.
    pub fn text(self, path: &str) -> Result<String> {
        let text = self.at(path)?;
        match text.kind() {
            Kind::Array { count, .. } => self.view.space.text(text.address, LONGEST_TEXT.min(*count as usize)),
            _ => self.view.space.text(text.value()?, LONGEST_TEXT),
        }
    }

    pub fn cast(self, record: &str) -> Result<Self> {
        self.view.object(record, self.address)
    }

    /// The `record` that has this as its `member`.
    pub fn container(self, record: &str, member: &str) -> Result<Self> {
        let offset = self.view.object(record, 0)?.at(member)?.address;
        self.view.object(record, self.address.wrapping_sub(offset))
    }
}
