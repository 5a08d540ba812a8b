//! The body of a reply, masked as it passes.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::HeaderValue;

use crate::inflate::Inflater;
use crate::mask::{Masker, Spellings};

pub type Failure = Box<dyn Error + Send + Sync>;

/// If the server's body fails, so does this, and what was kept back is never passed on.
pub struct MaskedBody {
    /// `None` once it has ended.
    source: Option<Source>,
    ready: VecDeque<Frame<Bytes>>,
}

struct Source {
    body: Incoming,
    ends_with_connection: bool,
    inflater: Option<Inflater>,
    has_data: bool,
    /// What has come, and has yet to be inflated.
    input: Bytes,
    spellings: Arc<Spellings>,
    masker: Masker,
}

impl MaskedBody {
    /// A body `ends_with_connection` if nothing else marks its end.
    pub fn new(
        body: Incoming,
        ends_with_connection: bool,
        inflater: Option<Inflater>,
        spellings: &Arc<Spellings>,
    ) -> Self {
        let (spellings, masker, input) = (Arc::clone(spellings), Masker::new(spellings), Bytes::new());
        let source = Source { body, ends_with_connection, inflater, has_data: false, input, spellings, masker };
        Self { source: Some(source), ready: VecDeque::new() }
    }

    /// A text of the proxy's own.
    pub fn own(text: String) -> Self {
        Self { source: None, ready: [Frame::data(text.into())].into() }
    }

    fn add(&mut self, data: Vec<u8>) {
        if !data.is_empty() {
            self.ready.push_back(Frame::data(data.into()));
        }
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> io::Result<()> {
        let Some(Source { inflater, has_data, spellings, mut masker, .. }) = self.source.take() else { return Ok(()) };
        let rest = inflater.filter(|_| has_data).map(Inflater::finish).transpose()?.unwrap_or_default();
        self.add([masker.push(&rest), masker.flush()].concat());
        self.ready.extend(trailers.map(|trailers| Frame::trailers(masked_headers(&trailers, &spellings))));
        Ok(())
    }
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        while self.ready.is_empty()
            && let Some(source) = &mut self.source
        {
            if !source.input.is_empty() {
                let passed = match &mut source.inflater {
                    Some(inflater) => source.masker.push(&inflater.step(&mut source.input)?),
                    None => source.masker.push(&std::mem::take(&mut source.input)),
                };
                self.add(passed);
                continue;
            }
            match ready!(Pin::new(&mut source.body).poll_frame(context)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    source.has_data |= !data.is_empty();
                    source.input = data;
                }
                Some(Ok(Err(last))) => self.end(last.into_trailers().ok())?,
                // Many servers close without ending TLS first, and clients take that for the end.
                Some(Err(error)) if source.ends_with_connection && is_bare_close(&error) => self.end(None)?,
                Some(Err(error)) => return Poll::Ready(Some(Err(error.into()))),
                None => self.end(None)?,
            }
        }
        Poll::Ready(self.ready.pop_front().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.source.as_ref().is_none_or(|it| !it.has_data && it.body.is_end_stream())
    }
}

fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

/// Masks the values of headers or trailers. One that has a key in its name is left out.
pub fn masked_headers(headers: &HeaderMap, spellings: &Spellings) -> HeaderMap {
    let masked = |value: &HeaderValue| {
        HeaderValue::from_bytes(&spellings.masked(value.as_bytes())).expect("a mask may stand in any header")
    };
    let kept = headers.iter().filter(|(name, _)| !spellings.occur_in(name.as_ref()));
    kept.map(|(name, value)| (name.clone(), masked(value))).collect()
}
