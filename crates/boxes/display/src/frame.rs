//! One picture of a screen, read from the XWD file that Xvfb draws in.

use std::io::{self, Read, Write};

use cordon_store::ScreenSize;

/// Blue, green, red and a spare byte.
pub(crate) const PIXEL: usize = 4;

#[derive(PartialEq)]
pub struct Frame {
    pub size: ScreenSize,
    pub(crate) pixels: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoFrame {
    #[error("cannot read the screen")]
    Io(#[from] io::Error),
    #[error("the box's screen is no picture\nsomething in the box has written over it")]
    Damaged,
}

impl Frame {
    /// No file that [`Self::read`] takes is longer.
    pub const MAX_BYTES: u64 = (ScreenSize::LONGEST as u64).pow(2) * PIXEL as u64 + Self::MAX_HEADER;
    const MAX_HEADER: u64 = 1 << 16;

    pub fn read(mut file: impl Read) -> Result<Self, NoFrame> {
        let mut header = [[0; 4]; 25];
        file.read_exact(header.as_flattened_mut())?;
        let header = header.map(u32::from_be_bytes);
        // Version 7, whole pixels, 24 bits of 32, the least byte first, and the usual masks.
        let [start, 7, 2, 24, width, height, 0, 0, _, _, _, 32, line, _, 0xff_0000, 0xff00, 0xff, _, _, colours, ..] =
            header
        else {
            return Err(NoFrame::Damaged);
        };
        let size = ScreenSize::new(width, height).filter(|_| line == width * PIXEL as u32).ok_or(NoFrame::Damaged)?;
        let start = Some(u64::from(start) + 12 * u64::from(colours)).filter(|start| *start <= Self::MAX_HEADER);
        let rest = start.and_then(|start| start.checked_sub(size_of_val(&header) as u64)).ok_or(NoFrame::Damaged)?;
        io::copy(&mut file.by_ref().take(rest), &mut io::sink())?;
        let mut pixels = vec![0; (line * height) as usize];
        file.read_exact(&mut pixels)?;
        Ok(Self { size, pixels })
    }

    pub(crate) fn row_bytes(&self) -> usize {
        usize::from(self.size.width) * PIXEL
    }

    /// From the first row that is not as in `earlier`, which has the same size, to the last.
    pub(crate) fn rows_changed_since(&self, earlier: &Self) -> Option<std::ops::Range<usize>> {
        let rows = || self.pixels.chunks(self.row_bytes()).zip(earlier.pixels.chunks(self.row_bytes()));
        Some(rows().position(|(new, old)| new != old)?..rows().rposition(|(new, old)| new != old)? + 1)
    }

    pub fn write_png(&self, out: impl Write) -> io::Result<()> {
        let mut encoder = png::Encoder::new(out, self.size.width.into(), self.size.height.into());
        encoder.set_color(png::ColorType::Rgb);
        let colours = Vec::from_iter(self.pixels.as_chunks().0.iter().map(|&[blue, green, red, _]| [red, green, blue]));
        let mut writer = encoder.write_header()?;
        writer.write_image_data(colours.as_flattened())?;
        Ok(writer.finish()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(edit: impl Fn(&mut [u32; 25])) -> Vec<u8> {
        let mut header = [0; 25];
        header[..20]
            .copy_from_slice(&[104, 7, 2, 24, 16, 16, 0, 0, 32, 0, 32, 32, 64, 4, 0xff_0000, 0xff00, 0xff, 8, 256, 1]);
        edit(&mut header);
        [header.map(u32::to_be_bytes).as_flattened(), &[0; 16], &[9; 1024]].concat()
    }

    #[test]
    fn no_header_gives_other_pixels_than_its_own() {
        assert_eq!(Frame::read(&file(|_| {})[..]).unwrap().pixels, [9; 1024]);
        for field in [0, 1, 2, 3, 4, 5, 11, 12, 14, 19] {
            for value in [17, 1 << 30, u32::MAX] {
                assert!(Frame::read(&file(|header| header[field] = value)[..]).is_err(), "{field} = {value}");
            }
        }
    }
}
