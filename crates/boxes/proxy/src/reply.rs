//! Readying a server's reply for the box.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode, Version};

use crate::body::{MaskedBody, masked_headers};
use crate::inflate::Inflater;
use crate::mask::Spellings;
use crate::request::{Rejection, tokens};

const UNSEARCHABLE: Rejection =
    Rejection(StatusCode::BAD_GATEWAY, "the reply is in an encoding that was not asked for, and cannot be masked");

/// Masks a reply, and undoes its compression. One that cannot be searched for keys is not passed on.
pub fn masked(reply: Response<Incoming>, spellings: &Arc<Spellings>) -> Result<Response<MaskedBody>, Rejection> {
    let (mut head, body) = reply.into_parts();
    let listed = |name: &str| Vec::from_iter(tokens(&head.headers, name).into_iter().filter(|it| it != "identity"));
    let transfer = listed("transfer-encoding");
    let is_plain = (transfer.is_empty() || transfer == ["chunked"])
        && listed("grpc-encoding").is_empty()
        && listed("sec-websocket-extensions").is_empty()
        && (head.status != StatusCode::SWITCHING_PROTOCOLS || listed("upgrade") == ["websocket"]);
    let inflater = match &listed("content-encoding")[..] {
        [] if is_plain => None,
        [coding] if is_plain => Some(Inflater::of(coding).ok_or(UNSEARCHABLE)?),
        _ => return Err(UNSEARCHABLE),
    };
    let ends_with_connection =
        head.version < Version::HTTP_2 && transfer.is_empty() && !head.headers.contains_key(header::CONTENT_LENGTH);

    head.headers = masked_headers(&head.headers, spellings);
    head.headers.remove(header::ACCEPT_RANGES);
    if inflater.is_some() {
        for name in ["content-digest", "content-encoding", "content-length", "content-md5"] {
            head.headers.remove(name);
        }
    }
    if head.extensions.get::<ReasonPhrase>().is_some_and(|reason| spellings.occur_in(reason.as_bytes())) {
        head.extensions.remove::<ReasonPhrase>();
    }
    Ok(Response::from_parts(head, MaskedBody::new(body, ends_with_connection, inflater, spellings)))
}

/// A reply of the proxy's own.
pub fn own(status: StatusCode, explanation: &str) -> Response<MaskedBody> {
    let text = format!("cordon: {explanation}\n");
    let headers =
        [(header::CONTENT_TYPE, HeaderValue::from_static("text/plain")), (header::CONTENT_LENGTH, text.len().into())];
    let mut reply = Response::new(MaskedBody::own(text));
    *reply.status_mut() = status;
    reply.headers_mut().extend(headers);
    reply
}
