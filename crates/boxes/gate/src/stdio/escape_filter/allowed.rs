//! The sequences that are known to be harmless, in the terms of xterm's "Control Sequences".

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Harmless,
    /// The terminal answers it, with numbers or with text that the asker cannot choose.
    Question,
    Clipboard,
    Other,
}

use Class::*;

/// `ESC`, then these intermediate bytes and the final one.
pub(super) fn escape(intermediates: &[u8], last: u8) -> Class {
    match (intermediates, last) {
        // The cursor, tab stops, the keypad, a reset, screen's flash, and shifts between character sets.
        ([], b'6'..=b'9' | b'D' | b'E' | b'H' | b'M' | b'=' | b'>' | b'c' | b'g' | b'n' | b'o' | b'|'..=b'~') => {
            Harmless
        }
        ([b'('..=b'+' | b'-'..=b'/'], _) | ([b'#'], b'3'..=b'8') => Harmless,
        // To UTF-8, and never from it: its characters would then hold C1 controls.
        ([b'%'], b'G') => Harmless,
        _ => Other,
    }
}

/// `CSI`, then `body` and the final byte.
pub(super) fn control(body: &[u8], last: u8) -> Class {
    let (marker, rest) = body.split_at(usize::from(matches!(body, [b'<'..=b'?', ..])));
    let (parameters, intermediates) = rest.split_at(rest.iter().take_while(|it| matches!(it, b'0'..=b';')).count());
    // Terminals differ in what they make of a number that overflows.
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0u16, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()))
    };
    let numbers = || parameters.split(|it| matches!(it, b':' | b';')).map(number);
    if numbers().any(|number| number.is_none()) {
        return Other;
    }
    let first = numbers().flatten().next().unwrap_or(0);
    let has = |wanted: &[u16]| numbers().flatten().any(|number| wanted.contains(&number));
    match (marker, intermediates, last) {
        (b"" | b">" | b"=", b"", b'c') | (b">", b"", b'q') | (b"" | b"?", b"$", b'p') => Question,
        (b"?", b"", b'm' | b'u' | b'S') => Question,
        (b"" | b"?", b"", b'n') if matches!(first, 5 | 6 | 996) => Question,
        // 20 and 21 report the title.
        (b"", b"", b't') if matches!(first, 11 | 13..=16 | 18 | 19) && !has(&[20, 21]) => Question,
        (b"", b"", b't') if matches!(first, 8) || matches!(first, 22 | 23) && !has(&[20, 21]) => Harmless,
        // The VT52's and the Tektronix's sequences are not these. The last is kitty's mode for the clipboard.
        (b"?", b"", b'h' | b'l' | b'r' | b's') if has(&[2, 38, 5522]) => Other,
        // Reports of the mouse, the focus, the colour scheme and the size.
        (b"?", b"", b'h') if has(&[9, 1000, 1001, 1002, 1003, 1004, 2031, 2048]) => Question,
        (b"?", b"", b'h' | b'l' | b'r' | b's' | b'c' | b'J' | b'K' | b'W') => Harmless,
        // Moving, scrolling, erasing, modes and colours. Not `i`, which prints, or `p`, which has redefined keys.
        (b"", b"", b'@'..=b'M' | b'P' | b'S' | b'T' | b'X' | b'Z' | b'^' | b'`') => Harmless,
        (b"", b"", b'a' | b'b' | b'd'..=b'h' | b'j'..=b'm' | b'q'..=b's' | b'u') => Harmless,
        // How modifiers of keys are reported.
        (b">", b"", b'm' | b'n' | b's') | (b"<" | b"=" | b">", b"", b'u') => Harmless,
        // The cursor's shape, a soft reset, columns, rectangles, and stacks of colours.
        (b"", b" ", b'q' | b'@' | b'A') | (b"", b"!", b'p') | (b"", b"\"", b'q') | (b"", b"'", b'}' | b'~') => Harmless,
        (b"", b"$", b'r' | b't' | b'v' | b'x' | b'z' | b'{') | (b"", b"*", b'x') => Harmless,
        (b"", b"#", b'P' | b'Q' | b'p' | b'q' | b'{' | b'}') => Harmless,
        _ => Other,
    }
}

/// `ESC` and `kind`, then `body` and a terminator.
pub(super) fn string(kind: u8, body: &[u8]) -> Class {
    let Ok(body) = str::from_utf8(body) else { return Other };
    let is_text = || !body.contains(char::is_control);
    match kind {
        b']' => match command(body) {
            Harmless | Question if !is_text() => Other,
            class => class,
        },
        // A window's name in screen and tmux.
        b'k' if is_text() => Harmless,
        b'P' if is_sixel_picture(body) => Harmless,
        _ => Other,
    }
}

fn command(body: &str) -> Class {
    let (number, rest) = body.split_once(';').unwrap_or((body, ""));
    let is_colour = |it: &str| it.chars().all(|it| it.is_ascii_alphanumeric() || " #./:".contains(it));
    // The answer repeats the number of the colour.
    let is_question = |(index, asked): (&str, &str)| index.parse::<u16>().is_ok() && asked == "?";
    let parts = || rest.split(';');
    match number {
        // Titles, hyperlinks, and the marks of a shell's prompts.
        "0" | "1" | "2" | "8" => Harmless,
        "133" if matches!(parts().next(), Some("A" | "B" | "C" | "D")) => Harmless,
        // A progress bar.
        "9" if rest.starts_with("4;") && parts().all(|it| it.bytes().all(|it| it.is_ascii_digit())) => Harmless,
        "4" | "10" | "11" | "12" | "17" | "19" if parts().all(is_colour) => Harmless,
        "104" | "110" | "111" | "112" | "117" | "119" if parts().all(is_colour) => Harmless,
        "4" if parts().step_by(2).zip(parts().skip(1).step_by(2)).all(is_question) && parts().count() % 2 == 0 => {
            Question
        }
        "10" | "11" | "12" | "17" | "19" if parts().all(|it| it == "?") => Question,
        "52" | "5522" => Clipboard,
        "1337" if rest.starts_with("Copy") => Clipboard,
        _ => Other,
    }
}

fn is_sixel_picture(body: &str) -> bool {
    let picture = body.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';').strip_prefix('q');
    picture.is_some_and(|it| it.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\r')))
}
