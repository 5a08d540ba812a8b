//! One connection of the box's, as far as the end of its handshake.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::server::{Accepted, Acceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{StartHandshake, TlsConnector};

use crate::body::Failure;
use crate::exchange;
use crate::site::Site;

const HTTP2: &[u8] = b"h2";
const PROTOCOLS: [&[u8]; 2] = [HTTP2, b"http/1.1"];

/// `server` may still be connecting. Other sites may share its address, and their traffic passes as it is.
pub async fn serve(sites: &[Arc<Site>], mut client: TcpStream, mut server: TcpStream) -> Result<(), Failure> {
    let (hello, bytes) = read_hello(&mut client).await?;
    let site = hello.as_ref().and_then(|hello| {
        let hello = hello.client_hello();
        let name = hello.server_name()?.trim_end_matches('.');
        sites.iter().find(|site| site.host.eq_ignore_ascii_case(name))
    });
    let Some((hello, site)) = hello.zip(site) else {
        let passed = async {
            server.write_all(&bytes).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        };
        // A reply that is cut short must not look whole.
        return Ok(passed.await.map(drop).or_else(|_| client.set_zero_linger())?);
    };

    // The server chooses among the box's protocols, so that both connections speak the same.
    let offered =
        hello.client_hello().alpn().into_iter().flatten().filter(|it| PROTOCOLS.contains(it)).map(Vec::from).collect();
    let server = call(site, server, offered).await.inspect_err(|error| (site.report)(explain(&site.host, error)))?;
    let chosen = server.get_ref().1.alpn_protocol();
    let mut config = site.toward_box.clone();
    config.alpn_protocols.extend(chosen.map(Vec::from));
    let is_http2 = chosen == Some(HTTP2);
    let client = StartHandshake::from_parts(hello, client).into_stream(Arc::new(config)).await;
    let client = client.inspect_err(|error| {
        if let Some(rustls::Error::AlertReceived(alert)) = tls_error(error) {
            let (host, remedy) = (&site.host, "have it trust the file that SSL_CERT_FILE names in the box");
            (site.report)(format!("a program refused the gate's certificate for {host} ({alert:?})\n{remedy}"));
        }
    })?;
    if is_http2 { exchange::http2(site, client, server).await } else { exchange::http1(site, client, server).await }
}

/// Returns the ClientHello, unless the client begins with something else, and all the bytes that were read.
async fn read_hello(client: &mut TcpStream) -> io::Result<(Option<Accepted>, Vec<u8>)> {
    let (mut acceptor, mut bytes, mut taken) = (Acceptor::default(), Vec::new(), 0);
    loop {
        bytes.reserve(2048);
        if taken == bytes.len() && client.read_buf(&mut bytes).await? == 0 {
            return Ok((None, bytes));
        }
        taken += acceptor.read_tls(&mut &bytes[taken..])?;
        match acceptor.accept() {
            Ok(None) => {}
            // The acceptor must have all that the client has sent, if the handshake is to go on from it.
            Ok(hello) if taken == bytes.len() => return Ok((hello, bytes)),
            Ok(_) | Err(_) => return Ok((None, bytes)),
        }
    }
}

async fn call(site: &Site, server: TcpStream, protocols: Vec<Vec<u8>>) -> io::Result<TlsStream<TcpStream>> {
    let mut config = site.toward_server.clone();
    config.alpn_protocols = protocols;
    let name = ServerName::try_from(site.host.clone()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, server).await
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn explain(host: &str, error: &io::Error) -> String {
    let cause = cordon_base::escape(&error.to_string()).to_string();
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(_)) => format!(
            "no key was sent to {host}, whose certificate is not trusted: {cause}\n\
             if an authority of your own has signed it, set SSL_CERT_FILE for cordon"
        ),
        _ => format!("the gate could not reach {host}: {cause}"),
    }
}
