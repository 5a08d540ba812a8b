//! Keeping a record of the log's in an index, as the bytes that the log has.

use prost::Message;
use serde::{Deserialize, Deserializer, Serializer, de};

pub fn serialize<S: Serializer>(message: &impl Message, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&message.encode_to_vec())
}

pub fn deserialize<'a, D: Deserializer<'a>, M: Message + Default>(deserializer: D) -> Result<M, D::Error> {
    M::decode(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
}
