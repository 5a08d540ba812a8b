//! A window on the user's desktop, which shows frames and gives what is typed in it.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use cordon_store::ScreenSize;
use x11rb::connection::{Connection, RequestConnection};
use x11rb::errors::{ConnectError, ConnectionError, ReplyError, ReplyOrIdError};
use x11rb::properties::WmSizeHints;
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    AtomEnum, ConnectionExt, CreateGCAux, CreateWindowAux, EventMask, ImageFormat, ImageOrder, PropMode, Setup,
    WindowClass,
};
use x11rb::rust_connection::RustConnection;
use x11rb::wrapper::ConnectionExt as _;

use crate::frame::{Frame, PIXEL};
use crate::input::Input;

const DEPTH: u8 = 24;

x11rb::atom_manager! {
    Atoms: AtomsCookie { WM_PROTOCOLS, WM_DELETE_WINDOW, }
}

#[derive(Debug, thiserror::Error)]
pub enum NoWindow {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Lost(#[from] ConnectionError),
    #[error(transparent)]
    Refused(#[from] ReplyError),
    #[error(transparent)]
    Exhausted(#[from] ReplyOrIdError),
    #[error("it does not have the usual 24-bit colour")]
    Colours,
}

type Result<T> = std::result::Result<T, NoWindow>;

pub struct Window {
    desktop: RustConnection,
    id: u32,
    pen: u32,
    atoms: Atoms,
    pub(crate) size: ScreenSize,
}

pub(crate) enum WindowEvent {
    Input(Input),
    /// Part of it needs painting again.
    Uncovered,
    Closed,
}

impl Window {
    /// Makes it, hidden, on the desktop that `$DISPLAY` names. It starts no thread.
    pub fn new(title: &str, size: ScreenSize) -> Result<Self> {
        let (desktop, screen) = RustConnection::connect(None)?;
        if !takes_frames(desktop.setup(), screen) {
            return Err(NoWindow::Colours);
        }
        let (id, pen, atoms) = (desktop.generate_id()?, desktop.generate_id()?, Atoms::new(&desktop)?.reply()?);
        let screen = &desktop.setup().roots[screen];
        let keys = EventMask::KEY_PRESS | EventMask::KEY_RELEASE | EventMask::FOCUS_CHANGE;
        let pointer = EventMask::BUTTON_PRESS | EventMask::BUTTON_RELEASE | EventMask::POINTER_MOTION;
        let attributes = CreateWindowAux::new()
            .background_pixel(screen.black_pixel)
            .event_mask(keys | pointer | EventMask::EXPOSURE);
        let ScreenSize { width, height } = size;
        desktop
            .create_window(DEPTH, id, screen.root, 0, 0, width, height, 0, WindowClass::INPUT_OUTPUT, 0, &attributes)?
            .check()?;
        desktop.create_gc(pen, id, &CreateGCAux::new())?;

        for (property, text) in [(AtomEnum::WM_NAME, title), (AtomEnum::WM_CLASS, "cordon\0cordon\0")] {
            desktop.change_property8(PropMode::REPLACE, id, property, AtomEnum::STRING, text.as_bytes())?;
        }
        desktop.change_property32(
            PropMode::REPLACE,
            id,
            atoms.WM_PROTOCOLS,
            AtomEnum::ATOM,
            &[atoms.WM_DELETE_WINDOW],
        )?;
        let fixed = Some((width.into(), height.into()));
        WmSizeHints { min_size: fixed, max_size: fixed, ..WmSizeHints::new() }.set_normal_hints(&desktop, id)?;
        Ok(Self { desktop, id, pen, atoms, size })
    }

    pub(crate) fn set_shown(&self, is_shown: bool) -> Result<()> {
        if is_shown { self.desktop.map_window(self.id) } else { self.desktop.unmap_window(self.id) }?;
        Ok(self.desktop.flush()?)
    }

    pub(crate) fn paint(&self, frame: &Frame, rows: Range<usize>) -> Result<()> {
        const REQUEST_HEADER: usize = 32;
        let band = ((self.desktop.maximum_request_bytes() - REQUEST_HEADER) / frame.row_bytes()).max(1);
        for top in rows.clone().step_by(band) {
            let height = band.min(rows.end - top);
            let pixels = &frame.pixels[top * frame.row_bytes()..][..height * frame.row_bytes()];
            let (format, width) = (ImageFormat::Z_PIXMAP, frame.size.width);
            self.desktop.put_image(format, self.id, self.pen, width, height as u16, 0, top as i16, 0, DEPTH, pixels)?;
        }
        Ok(self.desktop.flush()?)
    }

    /// It does not wait.
    pub(crate) fn next_event(&self) -> Result<Option<WindowEvent>> {
        while let Some(event) = self.desktop.poll_for_event()? {
            let input = match event {
                Event::KeyPress(key) => Input::Key { code: key.detail, is_down: true },
                Event::KeyRelease(key) => Input::Key { code: key.detail, is_down: false },
                Event::ButtonPress(button) => Input::Button { number: button.detail, is_down: true },
                Event::ButtonRelease(button) => Input::Button { number: button.detail, is_down: false },
                Event::MotionNotify(motion) => Input::Pointer { x: motion.event_x, y: motion.event_y },
                Event::FocusOut(_) => Input::FocusLost,
                Event::Expose(expose) if expose.count == 0 => return Ok(Some(WindowEvent::Uncovered)),
                Event::ClientMessage(message) if message.data.as_data32()[0] == self.atoms.WM_DELETE_WINDOW => {
                    return Ok(Some(WindowEvent::Closed));
                }
                _ => continue,
            };
            return Ok(Some(WindowEvent::Input(input)));
        }
        Ok(None)
    }
}

impl AsFd for Window {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.desktop.stream().as_fd()
    }
}

/// Whether a screen's pixels are laid out as a frame's are.
fn takes_frames(setup: &Setup, screen: usize) -> bool {
    let screen = &setup.roots[screen];
    let mut visuals = screen.allowed_depths.iter().flat_map(|depth| &depth.visuals);
    screen.root_depth == DEPTH
        && setup.image_byte_order == ImageOrder::LSB_FIRST
        && setup.pixmap_formats.iter().any(|it| it.depth == DEPTH && usize::from(it.bits_per_pixel) == 8 * PIXEL)
        && visuals.any(|visual| visual.visual_id == screen.root_visual && visual.red_mask == 0xff_0000)
}
