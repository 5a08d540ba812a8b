//! Paths and arguments in JSON: a string when they are UTF-8, an array of bytes when they are not.
//!
//! For use as `#[serde(with = "os_text")]`, `os_text::list` for a collection, or `os_text::keys` for a map.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Text {
    Unicode(String),
    Bytes(Vec<u8>),
}

impl Text {
    fn new(text: impl AsRef<OsStr>) -> Self {
        let text = text.as_ref();
        text.to_str().map_or_else(|| Self::Bytes(text.as_bytes().to_vec()), |unicode| Self::Unicode(unicode.into()))
    }

    fn into_os<T: From<OsString>>(self) -> T {
        T::from(match self {
            Self::Unicode(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes),
        })
    }
}

pub fn serialize<S: Serializer>(text: impl AsRef<OsStr>, to: S) -> Result<S::Ok, S::Error> {
    Text::new(text).serialize(to)
}

pub fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(from: D) -> Result<T, D::Error> {
    Text::deserialize(from).map(Text::into_os)
}

pub mod list {
    use super::*;

    pub fn serialize<S: Serializer>(texts: impl IntoIterator<Item: AsRef<OsStr>>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(texts.into_iter().map(Text::new))
    }

    pub fn deserialize<'de, D, C, T>(from: D) -> Result<C, D::Error>
    where
        D: Deserializer<'de>,
        C: FromIterator<T> + IntoIterator<Item = T>,
        T: From<OsString>,
    {
        Ok(Vec::<Text>::deserialize(from)?.into_iter().map(Text::into_os).collect())
    }
}

pub mod keys {
    use std::collections::BTreeMap;
    use std::path::PathBuf;

    use super::*;

    pub fn serialize<S: Serializer>(map: &BTreeMap<PathBuf, impl Serialize>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(path, value)| (Text::new(path), value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<PathBuf, V>, D::Error> {
        Ok(Vec::<(Text, V)>::deserialize(from)?.into_iter().map(|(path, value)| (path.into_os(), value)).collect())
    }
}
