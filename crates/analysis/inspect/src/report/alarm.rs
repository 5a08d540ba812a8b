//! An alarm, as the page shows it.

use cordon_alarm::{Alarm, Variant};
use cordon_symbols::Frame;

use super::mask::Mask;
use super::source::{Excerpt, Sources};
use super::text::plain;
use crate::words::count;

const MOST_FRAMES: usize = 32;

/// An alarm, ready to show.
pub struct AlarmView {
    pub summary: String,
    pub origin: String,
    /// The instruction, and where in the run.
    pub culprit: Option<String>,
    pub stacks: Vec<Stack>,
    /// Headed lists of a label and a text.
    pub exhibits: Vec<(&'static str, Vec<(String, String)>)>,
}

pub struct Stack {
    pub title: String,
    pub frames: Vec<String>,
    pub excerpt: Option<Excerpt>,
}

impl AlarmView {
    pub fn new(alarm: &Alarm, sources: &mut Sources, mask: &Mask) -> Self {
        let (culprit, object) = (alarm.culprit.as_ref(), alarm.object.as_ref());
        let stacks = [
            culprit.map(|it| ("Called from".into(), &it.stack)),
            object.map(|it| (format!("The object, of {}, was allocated at", count(it.size, "byte")), &it.allocated_at)),
            object.map(|it| ("It was freed at".into(), &it.freed_at)),
        ];
        let variants = alarm.variants.iter().enumerate().take(MOST_FRAMES);
        let stacks = stacks
            .into_iter()
            .flatten()
            .chain(variants.clone().map(|(at, it)| (plain(&it.heading(at, alarm)), &it.stack)));
        let stack = |(title, frames): (String, &Vec<Frame>)| {
            let frames = &frames[..frames.len().min(MOST_FRAMES)];
            let excerpt = frames.iter().find_map(|frame| sources.excerpt(frame, mask));
            Stack { title, frames: frames.iter().map(|frame| plain(&frame.to_string())).collect(), excerpt }
        };
        let inputs = culprit.iter().flat_map(|it| &it.inputs).take(MOST_FRAMES);
        let inputs =
            inputs.map(|it| (plain(&format!("event {}, {} from {}", it.event, it.call, it.from)), plain(&it.text)));
        let withheld = alarm.withheld.iter().take(MOST_FRAMES).map(|it| (plain(&it.to), plain(&it.text)));
        let of_variants = |text: fn(&Variant) -> Option<String>| {
            variants.clone().filter_map(|(at, it)| Some((format!("variant {}", at + 1), plain(&text(it)?)))).collect()
        };
        let exhibits = [
            ("What each variant asked for", of_variants(Variant::call_text)),
            (
                "The bytes that differ",
                of_variants(|it| (!it.bytes.is_empty()).then(|| it.bytes.escape_ascii().to_string())),
            ),
            ("What it had just read", inputs.collect()),
            ("Output that was held back", Vec::from_iter(withheld)),
        ];
        Self {
            summary: plain(&alarm.summary),
            origin: plain(&format!(
                "The {} scanner raised it in process {}, {}",
                alarm.scanner, alarm.pid, alarm.program
            )),
            culprit: culprit.map(|it| {
                let event = it.event.map(|event| format!(", before event {event}")).unwrap_or_default();
                plain(&format!("{}  (at {:#x}{event})", it.instruction, it.address))
            }),
            stacks: stacks.filter(|(_, frames)| !frames.is_empty()).map(stack).collect(),
            exhibits: exhibits.into_iter().filter(|(_, rows)| !rows.is_empty()).collect(),
        }
    }
}
