//! Passing the requests of one connection to the server, and its replies back.

use std::pin::{Pin, pin};
use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::client::conn as client;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Notify};

use crate::body::{Failure, MaskedBody};
use crate::goaway::GoAwayWatch;
use crate::request::{self, Rejection};
use crate::site::Site;
use crate::{reply, websocket};

const MAX_HEADERS: usize = 256;
const MAX_HEADER_BYTES: u32 = 256 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub async fn http1(site: &Arc<Site>, from_box: impl Stream, to_server: impl Stream) -> Result<(), Failure> {
    let mut builder = client::http1::Builder::new();
    builder.preserve_header_case(true).max_headers(MAX_HEADERS);
    let (sender, to_server) = builder.handshake(TokioIo::new(to_server)).await?;
    let exchange = Exchange::new(site, Sender::Http1(Mutex::new(sender)), Arc::default());

    let mut builder = server::http1::Builder::new();
    builder.preserve_header_case(true).max_headers(MAX_HEADERS).auto_date_header(false);
    let service = service_fn(|request| Arc::clone(&exchange).answer(request));
    let from_box = builder.serve_connection(TokioIo::new(from_box), service).with_upgrades();
    exchange.run(from_box, to_server.with_upgrades(), |from_box| from_box.graceful_shutdown()).await
}

pub async fn http2(site: &Arc<Site>, from_box: impl Stream, to_server: impl Stream) -> Result<(), Failure> {
    let (going_away, (replies, requests)) = (Arc::new(Notify::new()), tokio::io::split(to_server));
    let to_server = tokio::io::join(GoAwayWatch::new(replies, Arc::clone(&going_away)), requests);
    let mut builder = client::http2::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(MAX_HEADER_BYTES);
    let (sender, to_server) = builder.handshake(TokioIo::new(to_server)).await?;
    let exchange = Exchange::new(site, Sender::Http2(sender), going_away);

    let mut builder = server::http2::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(MAX_HEADER_BYTES).auto_date_header(false);
    let service = service_fn(|request| Arc::clone(&exchange).answer(request));
    let from_box = builder.serve_connection(TokioIo::new(from_box), service);
    exchange.run(from_box, to_server, |from_box| from_box.graceful_shutdown()).await
}

enum Sender {
    Http1(Mutex<client::http1::SendRequest<Incoming>>),
    Http2(client::http2::SendRequest<Incoming>),
}

struct Exchange {
    site: Arc<Site>,
    sender: Sender,
    /// Is told when the server takes no more requests, although its connection has not ended.
    going_away: Arc<Notify>,
    /// Is held while a request may turn the connection into a WebSocket.
    upgrading: Mutex<Option<[OnUpgrade; 2]>>,
}

impl Exchange {
    fn new(site: &Arc<Site>, sender: Sender, going_away: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { site: Arc::clone(site), sender, going_away, upgrading: Mutex::default() })
    }

    /// Drives both connections. When the server's ends, the box's is told to `wind_down`, as the server would have
    /// done.
    async fn run<F: Future<Output = hyper::Result<()>>>(
        &self,
        from_box: F,
        to_server: impl Future<Output = hyper::Result<()>> + Send + 'static,
        wind_down: impl FnOnce(Pin<&mut F>),
    ) -> Result<(), Failure> {
        // It ends by itself once nothing uses it. How it ends is told to the requests that it affects.
        let to_server = tokio::spawn(to_server);
        let server_is_done = async {
            tokio::select! {
                _ = to_server => {}
                () = self.going_away.notified() => {}
            }
            // Winding down would put `Connection: close` in the reply that agrees to an upgrade.
            self.upgrading.lock().await.is_none()
        };
        let mut from_box = pin!(from_box);
        tokio::select! {
            ended = &mut from_box => ended?,
            true = server_is_done => {
                wind_down(from_box.as_mut());
                from_box.await?;
            }
        }
        let Some([from_box, to_server]) = self.upgrading.lock().await.take() else { return Ok(()) };
        let (from_box, to_server) = (TokioIo::new(from_box.await?), TokioIo::new(to_server.await?));
        Ok(websocket::relay(from_box, to_server, &self.site.spellings).await?)
    }

    /// An error resets the stream or closes the connection, which is what the box would have seen of the server.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<MaskedBody>, Failure> {
        let Site { host, keys, spellings, .. } = &*self.site;
        let (mut head, body) = request.into_parts();
        if let Err(rejection) = request::prepare(&mut head, !body.is_end_stream(), host, keys) {
            return Ok(self.reject(rejection));
        }
        let upgrade = match head.extensions.remove::<OnUpgrade>() {
            Some(from_box) if head.headers.contains_key(header::UPGRADE) => {
                Some((from_box, self.upgrading.lock().await))
            }
            _ => None,
        };
        let mut reply = self.send(Request::from_parts(head, body)).await?;
        let to_server = (reply.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| upgrade::on(&mut reply));
        let reply = match reply::masked(reply, spellings) {
            Ok(reply) => reply,
            Err(rejection) => return Ok(self.reject(rejection)),
        };
        if let Some(to_server) = to_server {
            let (from_box, mut upgrading) = upgrade.ok_or("the server has switched protocols unasked")?;
            *upgrading = Some([from_box, to_server]);
        }
        Ok(reply)
    }

    async fn send(&self, request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        match &self.sender {
            Sender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
            Sender::Http2(sender) => sender.clone().try_send_request(request).await.map_err(|mut failure| {
                let was_unsent = failure.take_message().is_some();
                let error = failure.into_error();
                let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<h2::Error>());
                if !was_unsent && !cause.is_some_and(|cause| cause.is_go_away() && cause.is_remote()) {
                    return error.into();
                }
                // The server has not acted on the request, and this tells the client that it may send it again.
                h2::Error::from(h2::Reason::REFUSED_STREAM).into()
            }),
        }
    }

    fn reject(&self, Rejection(status, reason): Rejection) -> Response<MaskedBody> {
        let explanation = format!("the gate stopped an exchange with {}: {reason}", self.site.host);
        (self.site.report)(explanation.clone());
        reply::own(status, &explanation)
    }
}
