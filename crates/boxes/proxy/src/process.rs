//! The proxy's process, and the supervisor's handle on it.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use cordon_base::{Context, Diagnostic, OrLog, Result};
use cordon_sys::channel::Channel;
use cordon_sys::fork_server::{self, Program};
use cordon_sys::process::Child;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, pidfd_send_signal, setrlimit};
use rustix::thread::UnshareFlags;
use rustls::{ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};

use crate::authority::Authority;
use crate::body::Failure;
use crate::connection;
use crate::key::Key;
use crate::mask::Spellings;
use crate::site::Site;
use crate::trust::Trust;
use crate::verifier::Verifier;

/// Each connection takes two. Beyond them, a new connection is closed at once.
const MAX_DESCRIPTORS: u64 = 2048;
/// The proxy tells of each trouble once, and of no more than these, so it never waits for the supervisor.
const MAX_TROUBLES: usize = 16;

#[derive(Serialize, Deserialize)]
enum Report {
    /// The first report, with the authority's certificate.
    Started(Result<Vec<u8>>),
    Trouble(String),
}

/// A running proxy. It ends when this is dropped, or when this process does.
pub struct Proxy {
    process: Child,
    /// Each message to the proxy comes with the two sockets of a connection.
    channel: Channel<(), Report>,
    authority: Vec<u8>,
}

impl Proxy {
    /// This process must have one thread, or a fork server.
    pub fn start(keys: &[Key], trust: &Trust) -> Result<Self> {
        let (channel, far) = Channel::pair().cannot("make a socket")?;
        let program = Server { keys: keys.to_vec(), roots: trust.roots.clone() };
        let process = fork_server::spawn(UnshareFlags::empty(), program, vec![far]).cannot("start the proxy")?;
        let mut proxy = Self { process, channel, authority: Vec::new() };
        let Some(Report::Started(started)) = proxy.channel.receive() else {
            return Err(Diagnostic::new("the proxy for keys died while starting", "see `cordon doctor`"));
        };
        proxy.authority = started?;
        Ok(proxy)
    }

    /// The certificate, in DER, of the authority that the box must trust.
    pub fn authority(&self) -> &[u8] {
        &self.authority
    }

    /// Has it serve a connection of the box's. Neither socket may block, and `to_server` may still be connecting.
    pub fn serve(&self, from_box: OwnedFd, to_server: OwnedFd) -> io::Result<()> {
        self.channel.send_with(&(), &[from_box.as_fd(), to_server.as_fd()])
    }

    /// Waits for the next thing to tell the user. `None` once the proxy has ended.
    pub fn next_trouble(&self) -> Option<String> {
        match self.channel.receive()? {
            Report::Trouble(trouble) => Some(trouble),
            Report::Started(_) => None,
        }
    }

    pub fn end(&self) {
        match pidfd_send_signal(&self.process, Signal::KILL) {
            Err(Errno::SRCH) => {}
            sent => drop(sent.or_log("end the proxy")),
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.end();
        self.process.wait().or_log("wait for the proxy");
    }
}

#[derive(Serialize, Deserialize)]
struct Server {
    keys: Vec<Key>,
    roots: BTreeSet<Vec<u8>>,
}

type Supervisor = Arc<Channel<Report, ()>>;

impl Program for Server {
    fn main(self, mut descriptors: Vec<OwnedFd>) -> u8 {
        let Some(supervisor) = descriptors.pop().map(Channel::new).map(Arc::new) else { return 2 };
        let prepared = confine().and_then(|()| {
            self.sites(&supervisor).map_err(|error| Diagnostic::from_chain(&*error).because_of("cannot set up TLS"))
        });
        let served = match prepared {
            Ok((authority, sites)) => {
                supervisor.send(&Report::Started(Ok(authority))).and_then(|()| serve(&supervisor, sites.into()))
            }
            Err(error) => supervisor.send(&Report::Started(Err(error))),
        };
        served.map_or(1, |()| 0)
    }
}

fn confine() -> Result<()> {
    rustix::thread::set_name(c"cordon-proxy").cannot("name the proxy")?;
    let most = getrlimit(Resource::Nofile).current.map(|limit| limit.min(MAX_DESCRIPTORS));
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).cannot("limit the proxy's descriptors")?;
    cordon_confine::seal()
}

impl Server {
    /// Also returns the certificate of the authority, whose private key goes no further.
    fn sites(self, supervisor: &Supervisor) -> Result<(Vec<u8>, Vec<Arc<Site>>), Failure> {
        let hosts = BTreeSet::from_iter(self.keys.iter().map(Key::host));
        let authority = Authority::new(hosts.iter().copied())?;
        let spellings = Arc::new(Spellings::new(self.keys.iter().map(Key::value))?);
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far sooner than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier =
            Arc::new(Verifier::new(self.roots.into_iter().map(Into::into).collect(), Arc::clone(&provider))?);
        let as_client =
            ClientConfig::builder_with_provider(Arc::clone(&provider)).with_safe_default_protocol_versions()?;
        let as_server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let toward_server = as_client.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        let report = reporter(Arc::clone(supervisor), Arc::clone(&spellings));
        let site = |host: &str| {
            let (certificate, private_key) = authority.certify(host)?;
            Ok(Arc::new(Site {
                host: host.into(),
                keys: self.keys.iter().filter(|key| key.host() == host).cloned().collect(),
                spellings: Arc::clone(&spellings),
                toward_box: as_server.clone().with_no_client_auth().with_single_cert(vec![certificate], private_key)?,
                toward_server: toward_server.clone(),
                report: Arc::clone(&report),
            }))
        };
        Ok((authority.certificate().to_vec(), hosts.into_iter().map(site).collect::<Result<_, Failure>>()?))
    }
}

fn reporter(supervisor: Supervisor, spellings: Arc<Spellings>) -> Arc<dyn Fn(String) + Send + Sync> {
    let told = Mutex::new(HashSet::new());
    Arc::new(move |trouble| {
        // A server chooses part of the text.
        let trouble = String::from_utf8_lossy(&spellings.masked(trouble.as_bytes())).into_owned();
        let mut told = told.lock();
        if told.len() < MAX_TROUBLES && told.insert(trouble.clone()) {
            supervisor.send(&Report::Trouble(trouble)).or_log("reach the supervisor");
        }
    })
}

/// Takes connections until the supervisor has gone. One more thread carries them all.
fn serve(supervisor: &Supervisor, sites: Arc<[Arc<Site>]>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let tasks = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    loop {
        let sockets = match supervisor.try_receive() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => continue,
            received => received?.and_then(|((), sockets)| <[OwnedFd; 2]>::try_from(sockets).ok()),
        };
        let Some(sockets) = sockets else { return Ok(()) };
        let sites = Arc::clone(&sites);
        // A connection that fails is closed, which tells both of its peers.
        tasks.spawn(async move {
            let [from_box, to_server] = sockets.map(TcpStream::from).map(|socket| {
                socket.set_nodelay(true)?;
                tokio::net::TcpStream::from_std(socket)
            });
            connection::serve(&sites, from_box?, to_server?).await
        });
    }
}
