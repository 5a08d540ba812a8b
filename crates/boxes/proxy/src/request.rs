//! Checking a request of the box's, and putting the keys in it.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Version};

use crate::key::Key;

/// How the names begin of headers that are never credentials, and that servers log, store or act on.
const NO_PLACE_FOR_A_KEY: [&str; 14] = [
    "accept",
    "access-control-",
    "content-",
    "forwarded",
    "if-",
    "origin",
    "referer",
    "sec-websocket-key",
    "user-agent",
    "x-amz-meta-",
    "x-forwarded-",
    "x-goog-meta-",
    "x-ms-meta-",
    "x-request-id",
];

/// These would have the reply come in pieces too small to know a key by, or in a form that cannot be searched.
const WITHHELD: [&str; 8] = [
    "accept-charset",
    "grpc-accept-encoding",
    "http2-settings",
    "if-range",
    "range",
    "request-range",
    "sec-websocket-extensions",
    "x-ms-range",
];

const CONNECTION_OPTIONS: [&str; 4] = ["close", "keep-alive", "te", "upgrade"];

/// Why the proxy answers a request itself.
pub struct Rejection(pub StatusCode, pub &'static str);

/// Readies a request that came by a connection to `host`, whose `keys` these are.
pub fn prepare(request: &mut Parts, has_body: bool, host: &str, keys: &[Key]) -> Result<(), Rejection> {
    if request.method == Method::CONNECT {
        return Err(Rejection(StatusCode::METHOD_NOT_ALLOWED, "it asks for a tunnel, whose replies cannot be masked"));
    }
    if !is_for(request, host) {
        return Err(Rejection(StatusCode::MISDIRECTED_REQUEST, "it does not name that host alone"));
    }
    keep_framing_plain(request, has_body)?;
    keep_reply_searchable(&mut request.headers);
    let may_have_key = |name: &HeaderName| !NO_PLACE_FOR_A_KEY.iter().any(|start| name.as_str().starts_with(start));
    for (_, value) in request.headers.iter_mut().filter(|(name, _)| may_have_key(name)) {
        if let Some(revealed) = reveal(value.as_bytes(), keys).or_else(|| reveal_in_basic(value.as_bytes(), keys)) {
            *value = HeaderValue::from_bytes(&revealed).expect("a key is printable");
            // HTTP/2 then keeps it out of its table of headers.
            value.set_sensitive(true);
        }
    }
    Ok(())
}

/// Whether the request names a site, and that is `host` in both its target and its `Host`.
fn is_for(request: &Parts, host: &str) -> bool {
    let is_host = |name: &[u8]| {
        let name = name.strip_suffix(b":443").unwrap_or(name);
        name.strip_suffix(b".").unwrap_or(name).eq_ignore_ascii_case(host.as_bytes())
    };
    let in_target = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = Vec::from_iter(request.headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes));
    matches!((in_target, in_headers.len()), (Some(_), 0) | (_, 1))
        && in_target.into_iter().chain(in_headers).all(is_host)
        && request.uri.scheme_str().is_none_or(|scheme| scheme == "https")
}

/// A server that disagrees on where a request ends could be made to take the next, with its key, for a body to store.
fn keep_framing_plain(request: &mut Parts, has_body: bool) -> Result<(), Rejection> {
    let headers = &mut request.headers;
    if headers.contains_key(header::TRANSFER_ENCODING) {
        if tokens(headers, header::TRANSFER_ENCODING) != ["chunked"] {
            return Err(Rejection(StatusCode::NOT_IMPLEMENTED, "it has a transfer coding other than chunked"));
        }
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        headers.remove(header::CONTENT_LENGTH);
    }
    // A proxy beyond this one removes the headers that `Connection` names.
    let is_odd = tokens(headers, header::CONNECTION).iter().any(|token| !CONNECTION_OPTIONS.contains(&token.as_str()));
    // Many servers read no body after other methods.
    let has_odd_body = has_body && !matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
    if request.version < Version::HTTP_2 && (is_odd || has_odd_body) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(())
}

fn keep_reply_searchable(headers: &mut HeaderMap) {
    for name in WITHHELD {
        headers.remove(name);
    }
    for (name, only) in [(header::ACCEPT_ENCODING, "gzip"), (header::TE, "trailers"), (header::UPGRADE, "websocket")] {
        if tokens(headers, &name).iter().any(|token| token == only) {
            headers.insert(name, HeaderValue::from_static(only));
        } else if headers.remove(&name).is_some() && name == header::ACCEPT_ENCODING {
            headers.insert(name, HeaderValue::from_static("identity"));
        }
    }
}

/// The items of a header that is a list, in lower case and without their parameters.
pub fn tokens(headers: &HeaderMap, name: impl header::AsHeaderName) -> Vec<String> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let bare = items.filter_map(|item| item.split(|byte| *byte == b';').next()).map(<[u8]>::trim_ascii);
    bare.filter(|item| !item.is_empty()).map(|item| String::from_utf8_lossy(item).to_ascii_lowercase()).collect()
}

/// `None` if `text` has no placeholder.
fn reveal(text: &[u8], keys: &[Key]) -> Option<Vec<u8>> {
    keys.iter().fold(None, |revealed, key| key.reveal(revealed.as_deref().unwrap_or(text)).or(revealed))
}

fn reveal_in_basic(value: &[u8], keys: &[Key]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("Basic ".len()).filter(|it| it.0.eq_ignore_ascii_case(b"Basic "))?;
    let credentials = reveal(&STANDARD_PAD_INDIFFERENT.decode(encoded.trim_ascii()).ok()?, keys)?;
    Some([scheme, STANDARD.encode(credentials).as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_request_follows_one_whose_end_a_server_may_misjudge() {
        let is_last = |method: &str, connection: &str| {
            let request = hyper::Request::builder().method(method).header("connection", connection);
            let mut request = request.body(()).unwrap().into_parts().0;
            assert!(keep_framing_plain(&mut request, true).is_ok());
            request.headers["connection"] == "close"
        };
        assert!(is_last("GET", "keep-alive") && is_last("POST", "Content-Length") && !is_last("POST", "keep-alive"));
    }

    #[test]
    fn every_name_in_a_request_must_be_the_hosts() {
        let passes = |target: &str, hosts: &[&str]| {
            let request = hosts.iter().fold(hyper::Request::get(target), |it, host| it.header("host", *host));
            is_for(&request.body(()).unwrap().into_parts().0, "a.test")
        };
        assert!(
            passes("/", &["A.test.:443"]) && passes("https://a.test/", &[]) && passes("https://a.test", &["a.test"])
        );
        for hosts in [&[][..], &["b.test"], &["a.test:80"], &["a.test", "a.test"], &["a.test.b.test"]] {
            assert!(!passes("/", hosts), "{hosts:?}");
        }
        for target in ["https://b.test/", "https://b.test@a.test/", "http://a.test/"] {
            assert!(!passes(target, &["a.test"]), "{target}");
        }
        assert!(!passes("https://a.test/", &["b.test"]));
    }
}
