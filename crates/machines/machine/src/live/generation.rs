//! The numbers by which a guest learns that it has been reset.

use cordon_base::Result;

#[derive(Clone, Copy, Default)]
pub struct Generation {
    /// What vmgenid shows the kernel.
    pub guid: [u8; 16],
    /// What the page shows programs.
    pub number: u64,
    /// What init gives the kernel's generator.
    pub seed: [u8; 32],
    /// The host's own when these were drawn, if it is itself a guest that has one.
    of_host: Option<cordon_reset::Generation>,
}

impl Generation {
    pub fn fresh() -> Result<Self> {
        let of_host = cordon_reset::generation().ok();
        Ok(Self { guid: draw(of_host)?, number: u64::from_le_bytes(draw(of_host)?), seed: draw(of_host)?, of_host })
    }

    pub fn has_host(&self) -> bool {
        self.of_host.is_some()
    }

    /// Whether the host has been reset since, so that a clone of it may have a guest with these same numbers.
    pub fn is_stale(&self) -> bool {
        self.has_host() && cordon_reset::generation().ok() != self.of_host
    }
}

/// A host that has been restored may itself repeat its random bytes for a moment.
fn draw<const N: usize>(of_host: Option<cordon_reset::Generation>) -> Result<[u8; N]> {
    let mut bytes = crate::random()?;
    bytes.iter_mut().zip(of_host.iter().flat_map(|it| it.0.to_le_bytes())).for_each(|(byte, mixed)| *byte ^= mixed);
    Ok(bytes)
}
