//! `--display` and `screenshot`, with an Xvfb for the user's desktop.

mod desktop;
mod headless;

use cordon_testkit::{Scene, until_some};

const RED: [u8; 3] = [255, 0, 0];
const BLUE: [u8; 3] = [0, 0, 255];
const BLACK: [u8; 3] = [0; 3];

const SMALL: &str = "--display-size=320x200";

/// A command that shows a square of 100 pixels in the top left corner, with a white X on it.
fn square(colour: &str) -> String {
    format!("xlogo -geometry 100x100+0+0 -bw 0 -fg white -bg {colour}")
}

#[derive(PartialEq)]
struct Picture {
    size: (u32, u32),
    pixels: Vec<[u8; 3]>,
}

impl Picture {
    fn new(png: &[u8]) -> Self {
        let mut reader = png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let info = reader.next_frame(&mut bytes).unwrap();
        Self { size: (info.width, info.height), pixels: bytes.as_chunks().0.to_vec() }
    }

    fn of(scene: &Scene, args: &[&str]) -> Self {
        Self::new(&scene.cordon(["screenshot", "-o", "-"]).args(args).run().bytes)
    }

    /// A box's screen, once a square is all drawn.
    fn with_square(scene: &Scene, name: &str, colour: [u8; 3]) -> Self {
        let is_drawn = |it: &Self| it.square() == colour && it.pixels.contains(&[255; 3]);
        let is_steady = |it: &Self| *it == Self::of(scene, &[name]);
        until_some("the square is drawn", || Some(Self::of(scene, &[name])).filter(is_drawn).filter(is_steady))
    }

    fn square(&self) -> [u8; 3] {
        self.pixels[50 * self.size.0 as usize + 2]
    }
}
