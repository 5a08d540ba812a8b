//! A number of bytes, as people write it.

use std::fmt;
use std::str::FromStr;

/// `128M`, `1.5 G`, `2GiB`, `512mb`, `4096`. Every unit is a power of 1024, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadSize {
    #[error("a size is a number and a unit, as in 128M, 1.5G or 2GiB")]
    Malformed,
    #[error("that comma could mean thousands or a fraction; write the number without it, or with a point")]
    Ambiguous,
    #[error("a size is at least one byte, and under 8 EiB")]
    OutOfRange,
}

/// Each unit's letter, and its decimal and binary names.
const UNITS: [[&str; 3]; 6] = [
    ["", "", ""],
    ["k", "kilo", "kibi"],
    ["m", "mega", "mebi"],
    ["g", "giga", "gibi"],
    ["t", "tera", "tebi"],
    ["p", "peta", "pebi"],
];

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let text: String =
            text.chars().filter(|&it| !it.is_whitespace() && it != '_').collect::<String>().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let prefix = ["bytes", "byte", "b"].iter().find_map(|suffix| unit.strip_suffix(suffix)).unwrap_or(unit);
        let is_it = |[letter, decimal, binary]: &[&str; 3]| {
            [*letter, *decimal, *binary].contains(&prefix)
                || !letter.is_empty() && prefix.strip_suffix('i') == Some(letter)
        };
        let power = UNITS.iter().position(is_it).ok_or(BadSize::Malformed)?;
        let bytes = (parse_number(number)? * (1u64 << (10 * power)) as f64).round();
        if (1.0..i64::MAX as f64).contains(&bytes) { Ok(Self(bytes as u64)) } else { Err(BadSize::OutOfRange) }
    }
}

fn parse_number(text: &str) -> Result<f64, BadSize> {
    let groups: Vec<&str> = text.split(',').collect();
    let is_thousand = |group: &&str| group.split('.').next().is_some_and(|digits| digits.len() == 3);
    let plain = match groups[..] {
        [_, last] if is_thousand(&last) && !last.contains('.') => return Err(BadSize::Ambiguous),
        [_, ref rest @ ..] if rest.iter().all(is_thousand) => groups.concat(),
        _ => groups.join("."),
    };
    plain.parse().map_err(|_| BadSize::Malformed)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = (self.0 as f64 / (1u64 << (10 * power)) as f64 * 100.0).round() / 100.0;
        write!(f, "{number}{}", if power == 0 { "B".into() } else { UNITS[power][0].to_uppercase() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_read() {
        for text in [
            "1.5G",
            "1.5g",
            "1.5 GB",
            "1.5GiB",
            "1.5Gi",
            "1,5 G",
            "1536M",
            " 1536 mb ",
            "1.5 gigabytes",
            "1_610_612_736",
            "1,610,612,736 B",
        ] {
            assert_eq!(text.parse(), Ok(Size(3 << 29)), "{text}");
        }
        assert_eq!(Size(3 << 29).to_string(), "1.5G");
        assert_eq!(Size(20).to_string(), "20B");
    }

    #[test]
    fn nothing_is_guessed() {
        assert_eq!("1,024M".parse::<Size>(), Err(BadSize::Ambiguous));
        for text in ["", "M", "12Q", "1.2.3G", "1e9", "1G2", "5i", "1,2,3"] {
            assert_eq!(text.parse::<Size>(), Err(BadSize::Malformed), "{text}");
        }
        for text in ["0", "-1G", "0.1", "9000P"] {
            assert_eq!(text.parse::<Size>(), Err(BadSize::OutOfRange), "{text}");
        }
    }
}
