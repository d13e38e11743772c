//! The two kinds of socket on which a coordinator listens.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::libc::SOMAXCONN;
use nix::sys::socket::{getsockopt, sockopt};
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use crate::fork::PrivateSocket;

/// How long the machine at the other end of a connection may fail to answer.
const PEER_TIMEOUT: Duration = Duration::from_secs(15);

/// Where a coordinator listens.
#[derive(Clone, Debug, strum::Display)]
pub enum Address {
    /// A name in Linux's abstract namespace, which makes no file and vanishes with its process.
    #[strum(to_string = "@{0}")]
    Local(String),
    #[strum(to_string = "{0}")]
    Tcp(SocketAddr),
}

impl Address {
    pub fn local(name: &[u8]) -> Self {
        Self::Local(format!("oxshmem-{}", hex::encode(name)))
    }

    fn open(&self) -> io::Result<(PrivateSocket, SockAddr)> {
        oxshmem_core::descriptors::reserve_standard();
        let address = match self {
            Self::Local(name) => SockAddr::unix(format!("\0{name}"))?,
            Self::Tcp(address) => SockAddr::from(*address),
        };
        Ok((PrivateSocket::new(Socket::new(address.domain(), Type::STREAM, None)?), address))
    }

    /// A listener that does not block.
    pub fn listen(&self) -> io::Result<PrivateSocket> {
        let (socket, address) = self.open()?;
        // The connections of an earlier job may linger on the port.
        socket.set_reuse_address(true)?;
        socket.bind(&address)?;
        socket.listen(SOMAXCONN)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    pub fn connect(&self, timeout: Duration) -> io::Result<PrivateSocket> {
        let (socket, address) = self.open()?;
        match self {
            Self::Local(_) => socket.connect(&address)?,
            Self::Tcp(_) => socket.connect_timeout(&address, timeout)?,
        }
        prepare(&socket, &address)?;
        Ok(socket)
    }
}

/// The next connection, which does not block.
pub fn accept(listener: &Socket) -> io::Result<PrivateSocket> {
    let (socket, _) = listener.accept()?;
    let socket = PrivateSocket::new(socket);
    prepare(&socket, &listener.local_addr()?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn prepare(socket: &Socket, listener: &SockAddr) -> io::Result<()> {
    if listener.is_unix() {
        // Abstract sockets have no permissions, so each end checks the other.
        let uid = getsockopt(socket, sockopt::PeerCredentials)?.uid();
        if uid != nix::unistd::geteuid().as_raw() {
            let reason = format!("it belongs to another user (uid {uid})");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
        }
        return Ok(());
    }
    // A cut link closes nothing. Probes go out only while all that was sent has been acknowledged,
    // and the limit covers the other case too. A stopped process's kernel still answers.
    let probes =
        TcpKeepalive::new().with_time(PEER_TIMEOUT / 3).with_interval(Duration::from_secs(1));
    socket.set_tcp_keepalive(&probes)?;
    socket.set_tcp_user_timeout(Some(PEER_TIMEOUT))?;
    socket.set_tcp_nodelay(true)
}
