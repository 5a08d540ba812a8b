//! The layout of the page on which a host publishes its guest's generation.

/// The kernel's `struct vmclock_abi`. Its numbers are little-endian.
#[repr(C)]
#[cfg_attr(feature = "host", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Vmclock {
    pub magic: u32,
    /// The size of the page that holds the structure.
    pub size: u32,
    pub version: u16,
    /// Which hardware counter the clock is based on.
    pub counter_id: u8,
    pub time_type: u8,
    /// It is odd while the host is writing.
    pub sequence: u32,
    pub disruption_marker: u64,
    pub flags: u64,
    /// The fields that relate the counter to the time, which cordon neither writes nor reads.
    pub clock: [u64; 9],
    pub generation: u64,
}

const _: () = assert!(std::mem::offset_of!(Vmclock, generation) == 104 && size_of::<Vmclock>() == 112);

impl Vmclock {
    pub const MAGIC: u32 = u32::from_le_bytes(*b"VCLK");
    /// The flag that says that `generation` is valid.
    pub const HAS_GENERATION: u64 = 1 << 8;

    /// Makes a structure that has a generation and no clock.
    #[cfg(feature = "host")]
    pub fn with_generation(sequence: u32, generation: u64) -> Self {
        const NO_COUNTER: u8 = 0xff;
        Self {
            magic: Self::MAGIC,
            size: 4096,
            version: 1,
            counter_id: NO_COUNTER,
            sequence,
            flags: Self::HAS_GENERATION,
            generation,
            ..zerocopy::FromZeros::new_zeroed()
        }
    }
}
