//! The site that an HTTP/1 request asks for, and where the request ends (RFC 9112). What servers might read in two ways
//! is refused.

use httparse::{EMPTY_HEADER, Request, Status};

use super::check::{Allows, Fault, check};

const MAX_FIELDS: usize = 256;

/// What follows a request's head.
pub enum Body {
    Length(u64),
    Chunks,
    Tunnel,
}

pub struct Head {
    pub body: Body,
    pub asks_to_upgrade: bool,
}

/// `None` if the head is not whole yet.
pub fn check_head(bytes: &[u8], allows: Allows) -> Result<Option<Head>, Fault> {
    let mut fields = [EMPTY_HEADER; MAX_FIELDS];
    let mut request = Request::new(&mut fields);
    if request.parse(bytes).map_err(|_| Fault::NoName)?.is_partial() {
        return Ok(None);
    }
    let values = |name: &str| {
        let named = request.headers.iter().filter(|field| field.name.eq_ignore_ascii_case(name));
        Vec::from_iter(named.map(|field| field.value.trim_ascii()))
    };
    let (target, is_tunnel) = (request.path.unwrap_or_default(), request.method == Some("CONNECT"));
    // A target that names a site outranks `Host`.
    let in_target = match target.split_once("://") {
        _ if is_tunnel => Some(target),
        _ if target.starts_with('/') || target == "*" => None,
        Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) => rest.split(['/', '?']).next(),
        _ => return Err(Fault::NoName),
    };
    let sites = Vec::from_iter(in_target.map(str::as_bytes).into_iter().chain(values("host")));
    if sites.is_empty() {
        return Err(Fault::NoName);
    }
    sites.into_iter().try_for_each(|site| check(without_port(site), allows))?;

    let body = match (&values("transfer-encoding")[..], &values("content-length")[..]) {
        ([], [] | [b"0"]) if is_tunnel => Body::Tunnel,
        _ if is_tunnel => return Err(Fault::NoName),
        ([], []) => Body::Length(0),
        ([], [length]) => Body::Length(number(length, 10)?),
        ([coding], []) if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) => Body::Chunks,
        _ => return Err(Fault::NoName),
    };
    Ok(Some(Head { body, asks_to_upgrade: !values("upgrade").is_empty() }))
}

/// The size in a chunk's whole first line.
pub fn chunk_size(line: &[u8]) -> Result<u64, Fault> {
    let text = line.strip_suffix(b"\r\n").filter(|text| !text.contains(&b'\r')).ok_or(Fault::NoName)?;
    number(text.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii_end(), 16)
}

/// Checks a whole line of those that follow the last chunk.
pub fn check_trailer(line: &[u8]) -> Result<(), Fault> {
    match httparse::parse_headers(&[line, b"\r\n"].concat(), &mut [EMPTY_HEADER]) {
        Ok(Status::Complete((_, [field]))) if line.ends_with(b"\r\n") && !field.name.eq_ignore_ascii_case("host") => {
            Ok(())
        }
        _ => Err(Fault::NoName),
    }
}

fn without_port(site: &[u8]) -> &[u8] {
    let digits = site.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    site[..site.len() - digits].strip_suffix(b":").unwrap_or(site)
}

fn number(digits: &[u8], radix: u32) -> Result<u64, Fault> {
    let text = str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'));
    text.and_then(|text| u64::from_str_radix(text, radix).ok()).ok_or(Fault::NoName)
}
